"""Side-by-side timings. `make bench` runs them; docs/benchmarks.md has the method."""
