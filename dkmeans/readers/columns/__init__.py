"""The columns of a table in any format: what they hold, and what they are used for."""
