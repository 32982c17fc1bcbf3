"""The pass, its blocks, the memory budget and the scheduler."""
