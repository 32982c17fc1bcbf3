"""What is read: every kind of input becomes a `Source`. Begin at `opening`."""
