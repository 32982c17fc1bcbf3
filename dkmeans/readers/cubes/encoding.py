"""What a variable's CF attributes say of its stored values: which are no data, and what the others stand for."""

from __future__ import annotations

import base64
import re
import struct
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dkmeans import storage
from dkmeans.errors import DataError, OptionError
from dkmeans.readers.rows import is_nodata, with_nan

SCALING = ("scale_factor", "add_offset")
VALID = ("valid_range", "valid_min", "valid_max")
_NODATA = ("_FillValue", "missing_value", "nodata", "nodatavals")


@dataclass(frozen=True)
class Encoding:
    """Turns the values that are read from a variable into numbers, with NaN for nodata."""

    stored_type: np.dtype[Any]
    """Signed or unsigned as `_Unsigned` says."""
    scaling: Mapping[str, Any] = field(default_factory=dict)
    nodata: tuple[float, ...] = ()
    """Stored values. NaN among them declares that NaN is no data."""
    valid: tuple[float, float] | None = None
    """The least and the greatest value that is data."""
    is_valid_unpacked: bool = False
    """Whether `valid` is in the units of the scaled values, rather than of the stored ones."""
    is_decoded: bool = False
    """Whether xarray has scaled the values already. It leaves the valid range, and some nodata, unapplied."""
    doubtful: tuple[float, str] | None = None
    """A stored value that may be data or nodata, and the message with which to refuse it."""

    @classmethod
    def of(
        cls, attributes: Mapping[str, Any], dtype: np.dtype[Any], name: str, *, is_decoded: bool = False
    ) -> Encoding:
        given = {key: value for key, value in attributes.items() if str(value).lower() != "none"}
        is_unsigned = {"true": True, "false": False}.get(str(given.get("_Unsigned")).lower())
        stored_type = dtype.newbyteorder("=") if not dtype.isnative else dtype
        if dtype.kind in "iu" and is_unsigned is not None:
            stored_type = np.dtype(f"{'u' if is_unsigned else 'i'}{dtype.itemsize}")

        def numbers(key: str, count: int | None = None) -> list[Any]:
            found = numbers_in(given.get(key, ()), f"The {key} of {name}")
            if key in given and count and len(found) != count:
                raise DataError(f"The {key} of {name} has {len(found)} values, and must have {count}.")
            return found if key in SCALING else [_as_signed_like(value, dtype, stored_type) for value in found]

        scaling = {key: numbers(key, 1)[0] for key in SCALING if key in given}
        low, high = numbers("valid_range", 2) or (-np.inf, np.inf)
        (low,), (high,) = numbers("valid_min", 1) or [low], numbers("valid_max", 1) or [high]
        if stored_type.kind == "u" and high < 0 <= low:  # Written in the signed type: 0 to -2 is 0 to 254.
            high = int(high) + (1 << 8 * stored_type.itemsize)
        if low > high:
            raise DataError(f"The valid range of {name}, from {low:g} to {high:g}, holds no value.")
        limits = [limit for limit in (low, high) if np.isfinite(limit)]
        # CF gives the range in stored units. A range of floats on packed integers is, by custom, in scaled units.
        is_unpacked = bool(scaling) and dtype.kind in "iu" and any(isinstance(x, float | np.floating) for x in limits)
        nodata = tuple(value for key in _NODATA for value in numbers(key))
        return cls(stored_type, scaling, nodata, (low, high) if limits else None, is_unpacked, is_decoded)

    def with_nodata(self, nodata: float | None) -> Encoding:
        """With a further stored value that marks no data. A doubtful value is settled by naming it, or NaN."""
        if nodata is None:
            return self
        is_settled = nodata != nodata or (self.doubtful and is_nodata(np.array([self.doubtful[0]]), nodata)[0])
        return replace(self, nodata=(*self.nodata, nodata), doubtful=None if is_settled else self.doubtful)

    @property
    def declares_nodata(self) -> bool:
        return bool(self.nodata or self.valid or self.doubtful)

    @property
    def scale_and_offset(self) -> tuple[float, float]:
        return float(self.scaling.get("scale_factor", 1)), float(self.scaling.get("add_offset", 0))

    @property
    def copies(self) -> bool:
        """Whether `decode` makes a new array."""
        return self._masks or (bool(self.scaling) and not self.is_decoded)

    @property
    def _masks(self) -> bool:
        return self.valid is not None or any(value == value for value in self.nodata)

    def describe(self, name: str) -> list[str]:
        """Notes of the nodata that could be taken for data."""
        notes = [f"In {name}, 0 marks no data."] if 0 in self.nodata else []
        if self.valid:
            notes.append(
                f"In {name}, values outside the valid range {self.valid[0]:g} to {self.valid[1]:g} are no data."
            )
        return notes

    def decode(self, read: NDArray[Any]) -> NDArray[Any]:
        if not self.is_decoded and read.dtype.kind in "iu":
            read = read.view(self.stored_type)
        if self.doubtful and (read == self.doubtful[0]).any():
            raise OptionError(self.doubtful[1])
        values = self._scaled(read) if self.scaling and not self.is_decoded else read
        if not self._masks:
            return values
        is_absent = self._absent(read, values)
        values = values.astype(with_nan(values.dtype), copy=values is read)
        values[is_absent] = np.nan
        return values

    def _scaled(self, stored: NDArray[Any]) -> NDArray[Any]:
        """By xarray, so that a store gives the same bits by its path as through xarray."""
        import xarray as xr

        packed = xr.Dataset({"values": ("cell", stored.reshape(-1), self.scaling)})
        values: NDArray[Any] = xr.decode_cf(packed)["values"].to_numpy()
        return values.reshape(stored.shape)

    def _absent(self, read: NDArray[Any], values: NDArray[Any]) -> NDArray[np.bool_]:
        is_recovered = self.is_decoded and self.scale_and_offset != (1, 0)
        stored = self._packed(values) if is_recovered else read
        is_absent = np.zeros(read.shape, bool)
        for nodata in self.nodata:
            is_absent |= is_nodata(stored, nodata)
            if is_recovered and not (self._can_store(nodata) and self._can_store(self._packed(np.array([nodata]))[0])):
                # It cannot be both a stored value and a scaled one, so it is no data in whichever units it occurs.
                is_absent |= is_nodata(values, nodata)
        if self.valid:
            low, high = self.valid
            if self.is_valid_unpacked:  # Compared as integers, so that rounding in the scaling cuts off no end.
                low, high = np.sort(self._packed(np.array(self.valid)))
            with np.errstate(over="ignore"):  # Python's floats are rounded to the type of the array.
                is_absent |= (stored < float(low)) | (stored > float(high))
        return is_absent

    def _packed(self, values: NDArray[Any]) -> NDArray[Any]:
        scale, offset = self.scale_and_offset
        stored: NDArray[Any] = np.subtract(values, offset, dtype=np.float64)
        stored /= scale
        if self.stored_type.kind in "iu":
            np.rint(stored, out=stored)
            return stored
        with np.errstate(over="ignore"):
            return stored.astype(self.stored_type, copy=False)

    def _can_store(self, value: float) -> bool:
        if self.stored_type.kind not in "iu":
            return False
        limits = np.iinfo(self.stored_type)
        return float(value).is_integer() and limits.min <= value <= limits.max


def is_usual_nodata(fill: Any) -> bool:
    """Whether nobody would take the value for data: nines, the end of an integer type, or a vast magnitude."""
    ends = {127, 128, 255, 32767, 32768, 65535}
    return abs(float(fill)) >= 1e9 or abs(float(fill)) in ends or bool(re.fullmatch(r"-?99+(\.9+)?0*", f"{fill:.6g}"))


def decoded_times(values: NDArray[Any], attributes: Mapping[str, Any]) -> NDArray[Any]:
    """A coordinate as dates if it counts from one, since two stores may count from different dates."""
    if " since " not in str(attributes.get("units")):
        return values
    import xarray as xr

    counted = xr.Dataset(
        {"time": ("step", values, {k: attributes[k] for k in ("units", "calendar") if k in attributes})}
    )
    try:
        return xr.decode_cf(counted)["time"].to_numpy()
    except (ValueError, ImportError, OverflowError):  # Such as "months since": the counts still give the order.
        return values


def numbers_in(value: Any, what: str) -> list[Any]:
    """An attribute that is a number or a list of them. Each keeps its type, on which that of the result depends."""
    if isinstance(value, str):  # GDAL gives a list as text: "0, 100" or "{0,100}".
        items = re.findall(r"[^\s,{}\[\]]+", value)
    elif isinstance(value, list | tuple):
        items = list(value)
    else:
        items = list(np.ravel(value)) if isinstance(value, np.ndarray) else [value]
    with storage.blaming(f"{what}, {value!r}, is not a number", (ValueError, TypeError, struct.error)):
        return [item if isinstance(item, int | float | np.number) else _parse(item) for item in items]


def _parse(text: Any) -> float:
    if isinstance(text, str) and text.endswith("="):  # xarray writes a float's fill value as the base64 of its bytes.
        return float(struct.unpack("<d", base64.b64decode(text))[0])
    return int(text) if isinstance(text, str) and text.lstrip("-").isdecimal() else float(text)


def _as_signed_like(value: Any, declared: np.dtype[Any], meant: np.dtype[Any]) -> Any:
    """Under `_Unsigned`, attributes have the sign of the declared type too: -1 stands for 255."""
    if declared.kind == meant.kind or not isinstance(value, int | np.integer):
        return value
    is_declarable = np.iinfo(declared).min <= int(value) <= np.iinfo(declared).max
    return np.array(value, declared.newbyteorder("=")).view(meant).item() if is_declarable else value
