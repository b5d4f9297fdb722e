"""Suites for crops and tiles."""
