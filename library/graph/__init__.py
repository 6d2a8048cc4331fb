"""Graphs, their parsing and their edge arrays."""
