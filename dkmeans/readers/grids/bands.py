"""An image as a cube: a variable for each band, on the dimensions y and x."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from dkmeans.readers.boxes import Box
from dkmeans.readers.cubes.cube import BAND, ArrayInfo, Cube
from dkmeans.readers.cubes.encoding import Encoding
from dkmeans.readers.cubes.reader import Chunked, InMemory, Variable

if TYPE_CHECKING:
    import xarray as xr

DIMS = ("y", "x")


class Image(Chunked, Protocol):
    """Pixels that are read by windows. `shape` and `chunks` are along y and x."""

    def read(self, window: Box, bands: Sequence[int]) -> NDArray[Any]:
        """Along y, x and these bands, which are counted from 0. A masked pixel is NaN."""


class Band(NamedTuple):
    image: Image
    number: int
    attributes: Mapping[str, Any]
    """As CF has them."""


@dataclass(frozen=True)
class Bands:
    """Some of an image's bands as a `ChunkedArray`. Only several have a dimension of bands, which is the last."""

    image: Image
    numbers: tuple[int, ...]

    def _with_bands(self, sizes: tuple[int, ...]) -> tuple[int, ...]:
        return (*sizes, len(self.numbers)) if len(self.numbers) > 1 else sizes

    @property
    def shape(self) -> tuple[int, ...]:
        return self._with_bands(self.image.shape)

    @property
    def chunks(self) -> tuple[int, ...]:
        return self._with_bands(self.image.chunks)

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.image.dtype

    @property
    def working_bytes(self) -> int:
        return self.image.working_bytes

    def read(self, box: Box) -> NDArray[Any]:
        pixels = self.image.read(box[:2], self.numbers)
        return pixels if len(self.numbers) > 1 else pixels[..., 0]


def band_cube(
    name: str,
    bands: Mapping[str, Band],
    coordinates: Mapping[str, tuple[NDArray[Any], Mapping[str, Any]]],
) -> Cube:
    """A coordinate lies along the dimension of its name, or is scalar."""
    members = {key: ArrayInfo(DIMS, band.image.shape, band.image.dtype, band.attributes) for key, band in bands.items()}
    for key, (values, attributes) in coordinates.items():
        members[key] = ArrayInfo((key,) * values.ndim, values.shape, values.dtype, attributes, is_coordinate=True)

    def variable(key: str) -> Variable:
        encoding = Encoding.of(members[key].attributes, members[key].dtype, repr(key))
        stored = Bands(bands[key].image, (bands[key].number,)) if key in bands else InMemory(coordinates[key][0])
        return Variable(members[key].dims, stored, encoding)

    def gather(keys: Sequence[str]) -> xr.Dataset:
        import xarray as xr

        return xr.Dataset(coords={key: (members[key].dims, *coordinates[key]) for key in keys})

    return Cube(name, members, variable, gather, lambda key: coordinates[key][0], bands=tuple(bands), stack=_stack)


def _stack(variables: Sequence[Variable]) -> Sequence[Variable]:
    """Several bands of one image as one variable, since a tile often holds them all and should be decoded once."""
    each: list[Any] = [variable.stored for variable in variables]
    if len(each) == 1 or not all(isinstance(stored, Bands) and stored.image is each[0].image for stored in each):
        return variables
    bands, encoding = Bands(each[0].image, tuple(stored.numbers[0] for stored in each)), variables[0].encoding
    if all(variable.encoding == encoding for variable in variables):
        return [Variable((*DIMS, BAND), bands, encoding)]
    decoded = _DecodedBands(bands, variables)
    return [Variable((*DIMS, BAND), decoded, Encoding(decoded.dtype))]


class _DecodedBands:
    """Bands that differ in their scales or offsets, as a `ChunkedArray` of the values that they stand for."""

    def __init__(self, bands: Bands, variables: Sequence[Variable]) -> None:
        self.bands, self.encodings = bands, [variable.encoding for variable in variables]
        self.shape, self.chunks, self.working_bytes = bands.shape, bands.chunks, bands.working_bytes
        self.dtype = np.result_type(*(variable.dtype for variable in variables))

    def read(self, box: Box) -> NDArray[Any]:
        stored = self.bands.read(box)
        values = np.empty(stored.shape, self.dtype)
        for band, encoding in enumerate(self.encodings):
            values[..., band] = encoding.decode(stored[..., band])
        return values
