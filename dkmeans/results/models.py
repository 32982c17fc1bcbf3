"""A model as a Zarr group: arrays and JSON attributes, and no pickle."""

from __future__ import annotations

from typing import Any

import numpy as np
import zarr
from numpy.typing import NDArray

from dkmeans import storage
from dkmeans.errors import DataError
from dkmeans.model import Model, Space
from dkmeans.results import stores
from dkmeans.results.building import building

FORMAT_VERSION = 1

_DIMS = {
    "centers": ("cluster", "feature"),
    "factors": ("feature",),
    "fill": ("feature",),
    "sizes": ("cluster",),
    "ids": ("cluster",),
    "shifts": ("iteration",),
    "trail": ("step", "cluster", "feature"),
    "others": ("other", "feature"),
}


def save_model(model: Model, location: storage.PathLike) -> None:
    """Write a model whole. It may replace an earlier model, and nothing else."""
    arrays: dict[str, NDArray[Any] | None] = {
        "centers": model.centers,
        "factors": model.space.factors,
        "fill": model.space.fill,
        "sizes": model.sizes,
        "ids": model.ids,
        "shifts": model.shifts,
        "trail": model.trail.reshape(-1, *model.centers.shape),
        "others": np.concatenate(list(model.others.values())) if model.others else None,
    }
    attributes = {
        "format_version": FORMAT_VERSION,
        "options": dict(model.options),
        "cosine": bool(model.space.cosine),
        "inertia": float(model.inertia),
        "n_iter": int(model.n_iter),
        "converged": bool(model.converged),
        "tolerance": float(model.tolerance),
        "feature_names": model.feature_names and list(model.feature_names),
        "reading": dict(model.reading),
        "other_ks": {str(k): len(centers) for k, centers in model.others.items()},
        "arrays": [name for name, values in arrays.items() if values is not None],
    }

    def write(draft: str) -> None:
        storage.remove(draft)
        group = stores.create_group(draft, "model", attributes)
        for name, values in arrays.items():
            if values is not None:
                rows = min(len(values), (64 << 20) // max(1, values[:1].nbytes))
                chunks = (rows, *values.shape[1:])
                stores.create_array(group, name, values.shape, values.dtype, chunks, _DIMS[name])[...] = values

    with building(location, "model", replace=True) as draft:
        storage.retry(lambda: write(draft), location)


def load_model(location: storage.PathLike) -> Model:
    """Open a saved model, or the model in a result folder."""
    name, location = storage.display(location), storage.resolve(location)
    if stores.kind_of(location) != "model":
        if stores.kind_of(storage.join(location, "model.zarr")) != "model":
            problem = "is neither a saved model nor a result folder" if storage.exists(location) else "does not exist"
            raise DataError(f"{name} {problem}.")
        if storage.exists(storage.join(location, "work")) and not storage.exists(
            storage.join(location, "summary.json")
        ):
            raise DataError(f"{name} is being published, or its publication was cut short; run its command again.")
        location = storage.join(location, "model.zarr")
    with storage.blaming(f"The model in {name} is damaged"):
        group = storage.retry(lambda: zarr.open_group(storage.store(location), mode="r", zarr_format=3), location)
        attributes: dict[str, Any] = dict(group.attrs)
        if (version := attributes.get("format_version")) != FORMAT_VERSION:
            raise DataError(
                f"The model in {name} has format_version {version!r}, and this dkmeans reads only {FORMAT_VERSION}; "
                "upgrade dkmeans to open it."
            )
        return _assemble(attributes, _read_arrays(group, location, attributes["arrays"]))


def _read_arrays(group: zarr.Group, location: str, names: list[str]) -> dict[str, NDArray[Any]]:
    from dkmeans.readers.zarr.chunks import Chunked

    listed = storage.files(location)
    arrays = {}
    for name in names:
        array = group[name]
        assert isinstance(array, zarr.Array)
        handle = Chunked.of(array, location)
        handle.check_present(array, listed)
        arrays[name] = handle.read(tuple(slice(0, size) for size in array.shape))
    return arrays


def _assemble(attributes: dict[str, Any], arrays: dict[str, NDArray[Any]]) -> Model:
    clusters, features = arrays["centers"].shape
    sizes = {"cluster": clusters, "feature": features}
    for name, values in arrays.items():
        if values.shape != tuple(sizes.get(dim, size) for dim, size in zip(_DIMS[name], values.shape, strict=True)):
            raise ValueError(f"its {name} do not match its centers")
    counts = attributes["other_ks"]
    others = np.split(arrays["others"], np.cumsum(list(counts.values()))[:-1]) if counts else []
    return Model(
        centers=arrays["centers"],
        space=Space(arrays["factors"], arrays["fill"], attributes["cosine"]),
        sizes=arrays["sizes"],
        shifts=arrays["shifts"],
        trail=arrays["trail"],
        ids=arrays.get("ids"),
        others=dict(zip(map(int, counts), others, strict=True)),
        feature_names=attributes["feature_names"] and tuple(attributes["feature_names"]),
        **{key: attributes[key] for key in ("options", "inertia", "n_iter", "converged", "tolerance", "reading")},
    )
