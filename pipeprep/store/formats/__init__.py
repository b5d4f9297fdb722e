"""The formats, each of which only decides where a store's bytes go."""
