"""Matching a table's rows to the images."""
