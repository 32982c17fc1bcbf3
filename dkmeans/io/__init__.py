"""Arrays, tables and cubes in; models and labels out."""
