"""One fit, from the survey of the input to the labels. Begin at `driver`."""
