"""Step 1: deciding the rows, and which of them exist already."""
