"""Which rows make each batch, and making the batches ahead on threads."""
