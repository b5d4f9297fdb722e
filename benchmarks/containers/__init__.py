"""Images inside other files."""
