"""Looking at what was built: `verify`, `info` and `bench`."""
