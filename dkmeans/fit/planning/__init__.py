"""What a fit decides before it reads: the sizes of its samples, its memory, and what it caches between passes."""
