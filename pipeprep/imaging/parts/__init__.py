"""Finding and reading the parts of an image."""
