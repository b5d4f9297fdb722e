"""What is done to each sample between the store and its batch."""
