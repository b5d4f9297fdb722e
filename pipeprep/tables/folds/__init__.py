"""Folds for validation, and the rows that must share one."""
