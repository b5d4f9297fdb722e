"""Plain values that every other package speaks of. Nothing here touches a file."""
