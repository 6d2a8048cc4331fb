"""Blocks, diagrams, subsystems and modifiers."""
