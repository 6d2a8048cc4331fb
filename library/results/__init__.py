"""The Dataset of a run, files and tables."""
