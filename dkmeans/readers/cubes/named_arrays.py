"""The arrays of a cube that options name as its weights, feature weights or known classes."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dkmeans.errors import DataError, check_numeric
from dkmeans.options.reading import is_name
from dkmeans.readers.boxes import Box
from dkmeans.readers.cubes.cube import Cube
from dkmeans.readers.cubes.encoding import Encoding
from dkmeans.readers.cubes.reader import Variable
from dkmeans.readers.names import listing, pick

ROLES = ("weights", "feature_weights", "truth")


@dataclass(frozen=True)
class NamedArray:
    cube: Cube
    role: str
    member: str
    is_cosine: bool = False
    """Whether it was named as `cos(MEMBER)`, of degrees: the area of a cell of a grid of latitudes and longitudes."""

    @classmethod
    def find(cls, cube: Cube, role: str, option: Any) -> NamedArray | None:
        if not is_name(option) or option == "":
            return None
        if str(option) in cube.members:
            return cls(cube, role, str(option))
        if role != "truth" and (cosine := re.fullmatch(r"cos\((.+)\)", str(option))):
            return cls(cube, role, pick(cosine[1], list(cube.members), "array", cube.name), is_cosine=True)
        return None

    def along(self, sizes: Mapping[str, int], are_dims_named: bool) -> Variable:
        """The array, which lies along some of these dimensions, or along all in order if either side has no names."""
        member, what = self.cube.members[self.member], f"The {self.role.replace('_', ' ')} {self.member!r}"
        check_numeric(member.dtype, what)
        dims = member.dims if member.has_named_dims and are_dims_named else tuple(sizes)
        if len(set(dims)) < len(dims) or member.shape != tuple(map(sizes.get, dims)):
            is_for_features = self.role == "feature_weights"
            whose, other = ("features'", "--weights") if is_for_features else ("rows'", "--feature-weights")
            advice = f" Weights along {listing(dims)} go in {other}." if sizes.keys().isdisjoint(dims) else ""
            raise DataError(
                f"{what} has shape {member.shape}, but the {whose} grid is {tuple(sizes.values())}."
                + advice * (self.role != "truth")
            )
        variable = replace(self.cube.variable(self.member), dims=dims)
        if self.is_cosine:
            return Variable(dims, _Cosine(variable, self.member), Encoding(_Cosine.dtype))
        if self.role != "truth":  # A weight of 0 leaves its row out as it is, and NaN is no weight.
            others = tuple(value for value in variable.encoding.nodata if value != 0 or variable.encoding.scaling)
            variable = replace(variable, encoding=replace(variable.encoding, nodata=others, doubtful=None))
        return variable


class _Cosine:
    """Of latitudes, as a `ChunkedArray`."""

    dtype = np.dtype(np.float64)

    def __init__(self, latitudes: Variable, name: str) -> None:
        self.latitudes, self.name, stored = latitudes, name, latitudes.stored
        self.shape, self.chunks, self.working_bytes = stored.shape, stored.chunks, stored.working_bytes

    def read(self, box: Box) -> NDArray[Any]:
        degrees = self.latitudes.encoding.decode(self.latitudes.stored.read(box)).astype(np.float64)
        if (is_beyond := np.abs(degrees) > 90).any():
            raise DataError(f"cos({self.name}) needs latitudes in degrees, and one is {degrees[is_beyond][0]:g}.")
        return np.asarray(np.cos(np.deg2rad(degrees)))
