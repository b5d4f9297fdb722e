"""Step 2: making the missing rows."""
