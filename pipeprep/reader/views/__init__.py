"""A store as users see it: its rows, labels and views."""
