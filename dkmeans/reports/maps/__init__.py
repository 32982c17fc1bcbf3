"""The figures of a cube: its labels and its centres as maps, and its clusters through time."""
