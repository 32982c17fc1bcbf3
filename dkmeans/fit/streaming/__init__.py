"""Rows that come in batches, for `partial_fit`. Begin at `stream`."""
