"""A store of Gaussian clusters, of any size, made in parallel in little memory."""

import numpy as np

from dkmeans.errors import OptionError
from dkmeans.limits import MAX_CLUSTERS, MAX_FEATURES
from dkmeans.readers.zarr.chunks import ArrayHandle
from dkmeans.results import stores
from dkmeans.results.building import building
from dkmeans.threads import for_each


def generate(output: str, rows: int, features: int, clusters: int, seed: int = 0, *, overwrite: bool = False) -> None:
    """Write a group with the arrays `data`, `truth` (each row's cluster) and `centers`.

    Rows scatter with deviation 1 about centres that lie well apart. A seed always gives the same store.
    """
    for name, count, most in (
        ("rows", rows, 1 << 48),
        ("features", features, MAX_FEATURES),
        ("clusters", clusters, MAX_CLUSTERS),
    ):
        if not 1 <= count <= most:
            raise OptionError(f"--{name} must be from 1 to {most:,}, not {count:,}.")
    if clusters * features > 1 << 28:  # The centres are held in memory: 1 GiB of float32.
        raise OptionError(f"--clusters times --features must be at most {1 << 28:,}.")
    centers = _centers(np.random.default_rng([seed, 0]), clusters, features)
    step = stores.chunk_rows(rows, features * 4)
    with building(output, "data", replace=overwrite) as draft:
        group = stores.create_group(draft, "data", {"seed": seed})
        data, truth, known = (
            ArrayHandle.of(stores.create_array(group, name, shape, kind, chunks, dims), draft)
            for name, shape, kind, chunks, dims in (
                ("data", (rows, features), np.float32, (step, features), ("row", "feature")),
                ("truth", (rows,), np.int32, (step,), ("row",)),
                ("centers", centers.shape, np.float32, centers.shape, ("cluster", "feature")),
            )
        )

        def write_chunk(start: int) -> None:
            random = np.random.default_rng([seed, 1, start])
            span = slice(start, min(start + step, rows))
            members = random.integers(clusters, size=span.stop - start, dtype=np.int32)
            points = random.standard_normal((len(members), features), dtype=np.float32)
            points += centers[members]
            data.write((span, slice(0, features)), points, atomic=False)
            truth.write((span,), members, atomic=False)

        known.write((slice(0, clusters), slice(0, features)), centers)
        for_each(write_chunk, range(0, rows, step))


def _centers(random: np.random.Generator, clusters: int, features: int) -> np.ndarray:
    """Uniform in a box with room for all. While they are few, each is the best placed of 20 draws."""
    reach = max(10.0, 6 * clusters ** (1 / features))
    centers = random.uniform(-reach, reach, (clusters, features))
    for index in range(1, clusters if clusters**2 * features <= 1 << 22 else 0):  # The cost is quadratic.
        draws = random.uniform(-reach, reach, (20, 1, features))
        centers[index] = draws[((draws - centers[:index]) ** 2).sum(axis=2).min(axis=1).argmax(), 0]
    return centers.astype(np.float32)
