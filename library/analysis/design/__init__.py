"""Searches for gains that pass the criteria."""
