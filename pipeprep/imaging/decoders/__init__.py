"""A decoder for each image format, behind `Picture`."""
