"""No-data values, scales and offsets, as the CF conventions put them in an array's attributes."""

import base64
import struct
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np

from distcluster.arrays import Array
from distcluster.io.blocks import gapped_dtype
from distcluster.io.options import listing
from distcluster.storage.rows import Rows

# What NetCDF puts in cells that nobody wrote. It holds that any byte may be data.
NETCDF_FILLS = {
    "int16": -(2**15) + 1,
    "uint16": 2**16 - 1,
    "int32": -(2**31) + 1,
    "uint32": 2**32 - 1,
    "int64": -(2**63) + 2,
    "uint64": 2**64 - 2,
    "float32": 9.969209968386869e36,
    "float64": 9.969209968386869e36,
}


@dataclass(frozen=True)
class Packing:
    """Turns stored values into those that were meant, with NaN where there is none."""

    no_data: tuple[float, ...] = ()
    scale: Any = None
    offset: Any = None
    modulus: int = 0
    """What to add to a negative value of a signed type that stands for an unsigned one."""

    @classmethod
    def of(cls, attributes: Mapping[str, Any], dtype: np.dtype[Any], *fills: Any) -> Packing:
        """`fills` are further values that stand for no data."""
        marks = (attributes.get("_FillValue"), attributes.get("missing_value"), *fills)
        no_data = [x for mark in marks for x in _numbers(mark)]
        if dtype.kind == "f":  # An attribute may be more precise than the values.
            with np.errstate(over="ignore"):
                no_data = np.array(no_data, dtype).tolist()
        unsigned = dtype.kind == "i" and attributes.get("_Unsigned") in ("true", b"true")
        return cls(
            tuple(sorted({x for x in no_data if np.isfinite(x)})),
            _factor(attributes, "scale_factor"),
            _factor(attributes, "add_offset"),
            256**dtype.itemsize * unsigned,
        )

    def __bool__(self) -> bool:
        return self != Packing()

    def dtype(self, stored: np.dtype[Any]) -> np.dtype[Any]:
        factors = [x for x in (self.scale, self.offset) if x is not None]
        return np.result_type(gapped_dtype(stored), *factors)

    def __call__(self, stored: Array) -> Array:
        values = stored.astype(self.dtype(stored.dtype))
        if self.modulus:
            values[values < 0] += self.modulus
        for mark in self.no_data:
            values[stored == mark] = np.nan
        if self.scale is not None:
            values *= self.scale
        if self.offset is not None:
            values += self.offset
        return values

    def applied(self, rows: Rows) -> Rows:
        return rows.map(self, dtype=self.dtype(rows.dtype)) if self else rows

    def lazily(self, X: Any) -> Any:
        """Apply this to a Dask array."""
        meta = np.empty((0,) * X.ndim, self.dtype(X.dtype))
        return X.map_blocks(self, meta=meta, dtype=meta.dtype) if self else X

    @property
    def notes(self) -> list[str]:
        note = f"Any cell that holds the fill value {listing(self.no_data)} counts as missing."
        return [note] if self.no_data else []


def _numbers(attribute: Any) -> Iterator[float]:
    for value in () if attribute is None else np.ravel(attribute).tolist():
        if isinstance(value, int | float):
            yield value
            continue
        try:
            yield float(value)
        except TypeError, ValueError:
            with suppress(TypeError, ValueError, struct.error):  # xarray's form, in Zarr 3.
                yield from struct.unpack("<d", base64.b64decode(value, validate=True))


def _factor(attributes: Mapping[str, Any], name: str) -> Any:
    if (value := attributes.get(name)) is None:
        return None
    if len(numbers := list(_numbers(value))) != 1:
        raise ValueError(
            f"The attribute {name} must be one number, not {value!r}. Apply it yourself, and pass "
            "the result as a NumPy or Dask array."
        )
    return (np.float32 if np.asarray(value).dtype == np.float32 else np.float64)(numbers[0])
