"""What a model learns, from a column or from folders."""
