"""Where Lloyd's algorithm starts: seeding, and the swap search on a sample."""
