"""Sizes past which input is refused at once."""

MAX_FEATURES = 1_000_000
MAX_SPARSE_FEATURES = 2**24
"""A centre then takes 134 MB."""
MAX_CLUSTERS = 1_000_000
MAX_BOUNDED_CLUSTERS = 2**14
"""With bounds on their sizes."""
MAX_TIGHT_CLUSTERS = 2**11
"""With a least size, or little room above the mean. Past this a row's list of centres is too short to fill them all."""
MAX_CLASSES = 100_000
"""Distinct known classes in a column of a table."""
MAX_CHUNK_BYTES = 8 << 30
"""One Zarr chunk, decoded."""
MAX_LINE_BYTES = 64 << 20
"""One row of a text table."""
MAX_WORKBOOK_BYTES = 2 << 30
"""A workbook, unpacked."""
LARGEST_VALUE = 1e130
SMALLEST_SPREAD = 1e-130
LARGEST_WEIGHT = 1e25
"""Within these three, no sum of weighted squares leaves the range of float64."""
