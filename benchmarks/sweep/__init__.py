"""Draws random problems for every op, checks each result, and times it beside its peers."""
