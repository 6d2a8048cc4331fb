"""Compiled equivalents of bdsim's own blocks."""
