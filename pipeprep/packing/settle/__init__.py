"""Step 4: the checks and folds that need every row."""
