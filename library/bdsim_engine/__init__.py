"""All that adapts to or patches bdsim."""
