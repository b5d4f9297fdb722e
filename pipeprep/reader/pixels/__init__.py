"""Where the values of a store's rows come from."""
