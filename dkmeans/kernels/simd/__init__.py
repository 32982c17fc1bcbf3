"""A vector type for Numba (`vector`), and its operations (`memory`, `arithmetic`, `lanes`, `byte_products`)."""
