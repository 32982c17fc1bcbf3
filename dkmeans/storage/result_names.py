"""The names in a result folder. Readers know them too, so as not to take a result for input."""

SUMMARY = "summary.json"
MODEL = "model.zarr"
LABELS = "labels.zarr"
REPORT = "report.html"
CLUSTERS = "clusters.csv"
LABEL_TABLE = "labels.parquet"
MANIFEST = "labelled-files.json"
_GRID_FILES = ("labels.tif", "labels.nc", "labels.png", "centers.nc")
PARTS = (MODEL, LABELS, "labels.csv", LABEL_TABLE, *_GRID_FILES, CLUSTERS, MANIFEST, REPORT)
"""All that a result may hold beside its summary."""
WORK = "work"
