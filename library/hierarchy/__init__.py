"""Wiring, and its elaboration to a netlist."""
