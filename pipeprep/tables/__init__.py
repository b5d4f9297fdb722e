"""Label tables: reading them, joining them to files, and making targets and folds."""
