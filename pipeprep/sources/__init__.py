"""What to read: folders, archives, buckets and label tables, made into one catalog."""
