"""A store on disk: its manifest, its arrays and its rows, in any format."""
