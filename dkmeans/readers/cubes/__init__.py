"""Arrays with named dimensions, each cell of whose grid is a row."""
