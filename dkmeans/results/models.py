"""A model as a Zarr group: arrays and JSON attributes, and no pickle.

Formats 1 and 2 have one layout. A model is of format 2 if its `reading` holds something that `predict` must apply and
a reader of format 1 would ignore, such as coordinates or a decimal comma, or if it has prices. Any other is written as
format 1.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np
import zarr
from numpy.typing import NDArray

from dkmeans import storage
from dkmeans.errors import DataError, OptionError
from dkmeans.model import Baseline, Model, Space
from dkmeans.readers.cubes import features
from dkmeans.readers.zarr.chunks import ArrayHandle
from dkmeans.readers.zarr.presence import check_present
from dkmeans.results import stores
from dkmeans.results.building import building
from dkmeans.storage.result_names import MODEL, SUMMARY, WORK
from dkmeans.storage.zarr_files import files_of

FORMAT_VERSIONS = (1, 2)
_FORMAT_1_READING = {"columns", "id", "header", "array", "variables", "feature_dims", "nodata"}
"""What a reader of format 1 applies."""
_OPTIONAL_READING = {"delimiter", "column_labels", "bands", "bits"}
"""What it can do without."""
_FORMAT_1_OPTIONS = {"init", "n_init", "max_iter", "tol", "seed", "metric", "scale", "missing"}
"""The first release fails on any other key of `options`, so those go in `more_options`. None changes a label."""
_CHUNK_BYTES = 64 << 20  # A model is read whole, so nearly every array can be one file.

# The fields of a model that are stored as attributes, with their JSON types, and as arrays, with their dimensions.
_ATTRIBUTES = {"options": dict, "inertia": float, "n_iter": int, "converged": bool, "tolerance": float, "reading": dict}
_DIMS = {
    "centers": ("cluster", "feature"),
    "factors": ("feature",),
    "fill": ("feature",),
    "sizes": ("cluster",),
    "ids": ("cluster",),
    "prices": ("cluster",),
    "shifts": ("iteration",),
    "trail": ("step", "cluster", "feature"),
    "others": ("other", "feature"),
}
_MORE_DIMS = {
    "masses": ("cluster",),
    "lengths": ("cluster",),
    "baseline_distances": ("distance_level",),
    "baseline_quantiles": ("column", "level"),
    "baseline_counts": ("column",),
}
"""Arrays that the first release does not know, and that change no label. They are listed in `more_arrays`."""
_ALL_DIMS = _DIMS | _MORE_DIMS


def save_model(model: Model, location: storage.PathLike) -> None:
    """Write a model whole. It may replace an earlier model, and nothing else."""
    values = vars(model) | vars(model.space)
    values["trail"] = model.trail if model.trail.size else np.empty((0, *model.centers.shape))
    values["options"] = {key: value for key, value in model.options.items() if key in _FORMAT_1_OPTIONS}
    values["others"] = np.concatenate(list(model.others.values())) if model.others else None
    values |= {f"baseline_{name}": array for name, array in vars(model.baseline).items()} if model.baseline else {}
    arrays = {name: values[name] for name in _ALL_DIMS if values.get(name) is not None}
    if misfit := _misfit(arrays):
        raise OptionError(f"The model cannot be saved: its {misfit} do not match its centres.")
    attributes = {
        "format_version": 2 if model.prices is not None else _format_version(model.reading),
        **{name: kind(values[name]) for name, kind in _ATTRIBUTES.items()},
        "more_options": {key: value for key, value in model.options.items() if key not in _FORMAT_1_OPTIONS},
        "may_regroup": model.may_regroup,
        "cosine": bool(model.space.cosine),
        "feature_names": model.feature_names and list(model.feature_names),
        "other_ks": {str(k): len(centers) for k, centers in model.others.items()},
        "arrays": [name for name in arrays if name in _DIMS],
        "more_arrays": [name for name in arrays if name in _MORE_DIMS],
    }

    def write(draft: str) -> None:
        storage.remove(draft)
        group = stores.create_group(draft, "model", attributes)
        for name, array in arrays.items():
            chunks = (min(len(array), _CHUNK_BYTES // max(1, array[:1].nbytes)), *array.shape[1:])
            stores.create_array(group, name, array.shape, array.dtype, chunks, _ALL_DIMS[name])[...] = array

    with building(location, "model", replace=True) as draft:
        storage.retry(lambda: write(draft), location)


def _format_version(reading: Mapping[str, Any]) -> int:
    def is_needed(key: str, value: Any) -> bool:
        if key == features.KEY:
            return features.identifies_features(value)
        return key not in _FORMAT_1_READING | _OPTIONAL_READING and bool(value) and (key, value) != ("decimal", ".")

    return 2 if any(is_needed(key, value) for key, value in reading.items()) else 1


def _misfit(arrays: Mapping[str, NDArray[Any]]) -> str | None:
    """The name of an array that is for another number of clusters or features than the centres are."""
    sizes = dict(zip(_DIMS["centers"], arrays["centers"].shape, strict=True))
    for name, values in arrays.items():
        dims = zip(_ALL_DIMS[name], values.shape, strict=True)
        if values.shape != tuple(sizes.get(dim, size) for dim, size in dims):
            return name
    return None


def load_model(location: storage.PathLike) -> Model:
    """Open a saved model, or the model in a result folder."""
    name, location = storage.display(location), storage.resolve(location)
    if stores.kind_of(location) != "model":
        if stores.kind_of(storage.join(location, MODEL)) != "model":
            problem = "is neither a saved model nor a result folder" if storage.exists(location) else "does not exist"
            raise DataError(f"{name} {problem}.")
        has_work, has_summary = (storage.exists(storage.join(location, each)) for each in (WORK, SUMMARY))
        if has_work and not has_summary:
            raise DataError(f"{name} is being published, or its publication was cut short; run its command again.")
        location = storage.join(location, MODEL)
    # Nothing here is logic of ours: it only looks up what the store's own JSON says that it holds.
    with storage.blaming(f"The model in {name} is damaged", storage.BAD_METADATA):
        group = storage.retry(lambda: zarr.open_group(storage.store(location), mode="r", zarr_format=3), location)
        attributes: dict[str, Any] = dict(group.attrs)
        if (version := attributes.get("format_version")) not in FORMAT_VERSIONS:
            raise DataError(
                f"The model in {name} has format_version {version!r}, and this dkmeans reads only up to "
                f"{FORMAT_VERSIONS[-1]}; upgrade dkmeans to open it."
            )
        known = [name for name in attributes.get("more_arrays", ()) if name in _MORE_DIMS]
        return _assemble(attributes, _read_arrays(group, location, attributes["arrays"] + known))


def _read_arrays(group: zarr.Group, location: str, names: list[str]) -> dict[str, NDArray[Any]]:
    listed = files_of(group.store, location, "")
    arrays = {}
    for name in names:
        array = group[name]
        assert isinstance(array, zarr.Array)
        handle = ArrayHandle.of(array, location)
        check_present(array, location, listed)
        arrays[name] = handle.read(tuple(slice(0, size) for size in array.shape))
    return arrays


def _assemble(attributes: dict[str, Any], arrays: dict[str, NDArray[Any]]) -> Model:
    if misfit := _misfit(arrays):
        raise ValueError(f"its {misfit} do not match its centers")
    attributes = attributes | {"options": attributes["options"] | attributes.get("more_options", {})}
    counts = attributes["other_ks"]
    others = np.split(arrays["others"], np.cumsum(list(counts.values()))[:-1]) if counts else []
    baseline = {name.removeprefix("baseline_"): array for name, array in arrays.items() if name.startswith("baseline_")}
    return Model(
        centers=arrays["centers"],
        space=Space(arrays["factors"], arrays["fill"], attributes["cosine"]),
        sizes=arrays["sizes"],
        shifts=arrays["shifts"],
        trail=arrays["trail"],
        ids=arrays.get("ids"),
        prices=arrays.get("prices"),
        masses=arrays.get("masses"),
        lengths=arrays.get("lengths"),
        may_regroup=attributes.get("may_regroup", False),
        baseline=Baseline(**baseline) if baseline else None,
        others=dict(zip(map(int, counts), others, strict=True)),
        feature_names=attributes["feature_names"] and tuple(attributes["feature_names"]),
        **{key: attributes[key] for key in _ATTRIBUTES},
    )
