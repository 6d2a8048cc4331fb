"""Integration methods, step control and linear solves."""
