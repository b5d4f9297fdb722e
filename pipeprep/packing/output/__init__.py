"""Steps 3 and 5: writing rows to a draft, and publishing it."""
