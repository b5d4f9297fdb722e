"""Reading stores: `Store`, the order of samples, and an adapter for each framework."""
