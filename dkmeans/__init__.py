"""Exact, fast k-means for data larger than memory."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from dkmeans.api.choosing_k import Sweep, silhouette_score, sweep
    from dkmeans.api.kmeans import KMeans, load
    from dkmeans.api.opening import open
    from dkmeans.reports.from_python import report

__version__ = "0.2.0"
__all__ = ["KMeans", "Sweep", "load", "open", "report", "silhouette_score", "sweep"]

# Imported on first use, so that the command line and the workers never load scikit-learn.
_HOMES = {
    "KMeans": "api.kmeans",
    "load": "api.kmeans",
    "Sweep": "api.choosing_k",
    "sweep": "api.choosing_k",
    "silhouette_score": "api.choosing_k",
    "open": "api.opening",
    "report": "reports.from_python",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'dkmeans' has no attribute {name!r}")
    return getattr(import_module(f"dkmeans.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
