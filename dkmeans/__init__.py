"""Exact, fast k-means for data larger than memory."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from dkmeans.estimator.kmeans import KMeans, load
    from dkmeans.estimator.sweep import Sweep, silhouette_score, sweep
    from dkmeans.io.opening import open

__version__ = "0.1.0"
__all__ = ["KMeans", "Sweep", "load", "open", "silhouette_score", "sweep"]

# Imported on first use, so that the command line and the workers never load scikit-learn.
_HOMES = {
    "KMeans": "estimator.kmeans",
    "load": "estimator.kmeans",
    "Sweep": "estimator.sweep",
    "sweep": "estimator.sweep",
    "silhouette_score": "estimator.sweep",
    "open": "io.opening",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'dkmeans' has no attribute {name!r}")
    return getattr(import_module(f"dkmeans.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
