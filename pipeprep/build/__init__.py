"""`pack` and `resize`."""
