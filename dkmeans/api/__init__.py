"""What Python callers use: `KMeans`, `sweep`, `silhouette_score`, `open` and `load`."""
