"""Tools that measure the whole project: `sweep` looks for gaps, `report` writes the tables."""
