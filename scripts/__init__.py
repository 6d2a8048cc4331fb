"""The command line and the paper reproductions."""
