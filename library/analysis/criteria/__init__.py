"""Tests of stability, and margins."""
