"""A cube: named arrays that share named dimensions, whatever holds them."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from dkmeans.readers.cubes.reader import Variable
from dkmeans.readers.source import LabelsFile

if TYPE_CHECKING:
    import xarray as xr

BAND = "band"


@dataclass(frozen=True)
class ArrayInfo:
    """What is known of an array in a cube without opening it for reading."""

    dims: tuple[str, ...]
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    attributes: Mapping[str, Any]
    is_coordinate: bool = False
    has_named_dims: bool = True

    @classmethod
    def of(
        cls, path: str, dims: tuple[str, ...] | None, shape: tuple[int, ...], dtype: np.dtype[Any], attributes: Any
    ) -> ArrayInfo:
        """Of a stored array, whose dimensions may have no names."""
        numbered = tuple(f"dim_{axis + 1}" for axis in range(len(shape)))
        return cls(dims or numbered, shape, dtype, attributes, dims == (path.rpartition("/")[2],), dims is not None)


@dataclass(frozen=True)
class Cube:
    """A Zarr group, an xarray dataset or a file of grids: its arrays by name, and how to open one."""

    name: str
    members: Mapping[str, ArrayInfo]
    variable: Callable[[str], Variable]
    gather: Callable[[Sequence[str]], xr.Dataset]
    """These arrays as the coordinates of a dataset."""
    coordinate: Callable[[str], NDArray[Any]]
    """The values of a dimension's coordinate, with times decoded."""
    in_memory: bool = False
    bands: tuple[str, ...] = ()
    """An image's variables, which are the features unless others are chosen."""
    stack: Callable[[Sequence[Variable]], Sequence[Variable]] = tuple
    """The same values in the same order, as variables that are quicker to read. They may lie along `BAND` too."""
    labels_file: LabelsFile | None = None


def references(name: str, member: ArrayInfo) -> list[str]:
    """The other arrays that CF attributes say describe this one."""
    words = " ".join(str(member.attributes.get(key, "")) for key in ("coordinates", "bounds", "grid_mapping"))
    return [beside(name, word) for word in words.replace(":", " ").split()]


def coordinate_of(members: Mapping[str, ArrayInfo], name: str, dim: str) -> str | None:
    """The array named as one of this one's dimensions, in its own group or the nearest that holds that."""
    while (path := beside(name, dim)) not in members:
        if "/" not in name:
            return None
        name = name.rpartition("/")[0]
    return path


def beside(name: str, other: str) -> str:
    """The path of an array in the same group."""
    return name[: name.rfind("/") + 1] + other
