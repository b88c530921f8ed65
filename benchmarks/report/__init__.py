"""Turns pytest-benchmark's JSON into the tables and the chart of the manual."""
