"""What a job reads."""
