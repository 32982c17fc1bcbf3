"""A job's config, run, checkpoint and publication."""
