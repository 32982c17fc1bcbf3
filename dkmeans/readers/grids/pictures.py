"""PNG, JPEG and other pictures, through Pillow. None of these formats can be decoded in parts."""

import math
import warnings
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps

from dkmeans import storage
from dkmeans.errors import DataError
from dkmeans.machine import free_memory
from dkmeans.options.reading import ReadOptions
from dkmeans.readers.boxes import Box
from dkmeans.readers.cubes.layout import open_cube
from dkmeans.readers.grids.bands import DIMS, Band, band_cube
from dkmeans.readers.source import LabelsFile, Source

COLOURS, GREY = ("red", "green", "blue"), ("grey",)
_FORMATS = ("PNG", "JPEG", "GIF", "BMP", "WEBP", "AVIF", "JPEG2000", "PPM")
_PIXEL_BYTES = 20
"""Pillow's 4 bytes as decoded, turned and converted, and 8 more while it hands them to NumPy."""
_RUNTIME_BYTES = 150 * 10**6
"""The process before it loads the kernels."""
_BAD_PICTURE = (*storage.BAD_BYTES, SyntaxError, Image.DecompressionBombError)


@dataclass(frozen=True, eq=False)
class Picture:
    """Decoded pixels as an `Image`."""

    pixels: NDArray[Any]
    is_clear: NDArray[np.bool_] | None
    """Where they are wholly transparent, if anywhere."""
    working_bytes = 0

    @property
    def shape(self) -> tuple[int, ...]:
        return self.pixels.shape[:2]

    @property
    def chunks(self) -> tuple[int, ...]:
        return 1, self.shape[1]

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.pixels.dtype if self.is_clear is None else np.dtype(np.float32)

    def read(self, window: Box, bands: Sequence[int]) -> NDArray[Any]:
        is_all = list(bands) == list(range(self.pixels.shape[2]))
        pixels = self.pixels[window] if is_all else self.pixels[window].take(bands, axis=2)
        if self.is_clear is None:
            return pixels
        return np.where(self.is_clear[window][..., None], np.float32(np.nan), pixels).astype(np.float32, copy=False)


def open_picture(locations: Sequence[str], name: str, options: ReadOptions) -> Source:
    if len(locations) > 1:
        raise DataError(f"{name} means {len(locations):,} files, and pictures are read one at a time; name one.")
    picture, profile, cautions = storage.parse_file(locations[0], partial(_decode, name, options), _BAD_PICTURE)
    own = 8 * min(2, picture.pixels.dtype.itemsize)
    bits = options.learned("bits") or own
    attributes = {"nodata": None if picture.is_clear is None else np.nan}
    if bits != own:  # White stays white for a model that was fitted at another depth.
        attributes["scale_factor"] = (2**bits - 1) / (2**own - 1)
    names = COLOURS if picture.pixels.shape[2] == len(COLOURS) else GREY
    cube = band_cube(name, {colour: Band(picture, number, attributes) for number, colour in enumerate(names)}, {})
    labels_file = LabelsFile("labels.png", {"white": 2**bits - 1, "icc_profile": profile}, DIMS)
    source = open_cube(replace(cube, labels_file=labels_file, in_memory=True), options)
    return replace(source, reading={**source.reading, "bits": bits}, warnings=(*source.warnings, *cautions))


def _decode(name: str, options: ReadOptions, file: IO[bytes]) -> tuple[Picture, bytes | None, list[str]]:
    """The picture the right way up, its colour profile, and warnings of what was not read."""
    with warnings.catch_warnings(action="ignore", category=Image.DecompressionBombWarning):
        image: Any = Image.open(file, formats=_FORMATS)
    is_deep = image.format == "PNG" and image.tile[0].args in ("RGB;16B", "RGBA;16B")
    needed = math.prod(image.size) * _PIXEL_BYTES * (1 + is_deep)
    if needed > (options.memory - _RUNTIME_BYTES if options.memory else free_memory()):
        raise DataError(
            f"{name} has {image.width:,} by {image.height:,} pixels, and a picture can only be decoded whole, which "
            f"takes {math.ceil((needed + _RUNTIME_BYTES) / 1e6):,} MB; allow that, or save it as a tiled TIFF."
        )
    cautions = []
    if getattr(image, "is_animated", False) and image.format != "MPO":  # A camera's JPEG with a preview in it.
        cautions.append(f"{name} is animated, and only its first frame is read.")
    profile = None if image.mode == "CMYK" else image.info.get("icc_profile")
    ImageOps.exif_transpose(image, in_place=True)
    if image.mode.startswith(("I", "F")):  # Deep greys, which a conversion would clip.
        pixels = np.asarray(image)[..., None]
        is_clear = pixels[..., 0] == image.info["transparency"] if image.has_transparency_data else None
    else:
        mode = "L" if image.mode in ("1", "L", "LA") else "RGB"
        pixels = np.atleast_3d(np.asarray(image.convert(mode + "A" * image.has_transparency_data)))
        is_clear = pixels[..., -1] == 0 if image.has_transparency_data else None
        pixels = np.ascontiguousarray(pixels[..., : len(mode)])
    if is_deep:
        pixels = pixels.astype(np.uint16) << 8 | _low_bytes(file)
    return Picture(pixels, is_clear if is_clear is not None and is_clear.any() else None), profile, cautions


def _low_bytes(file: IO[bytes]) -> NDArray[np.uint8]:
    """Of a 16-bit colour Pillow keeps the high byte. Told the opposite byte order, it keeps the low one."""
    image: Any = Image.open(file, formats=["PNG"])
    image.tile = [tile._replace(args=tile.args.replace(";16B", ";16L")) for tile in image.tile]
    ImageOps.exif_transpose(image, in_place=True)
    return np.asarray(image)[..., : len(COLOURS)]
