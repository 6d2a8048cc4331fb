"""A flattened diagram and its pure functions."""
