"""Vectors that are not stored as lists: Spark ML's structs, and text."""

from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import scipy.sparse as sp

from distcluster.arrays import Sparse

SPARK_FIELDS = ["type", "size", "indices", "values"]
SPARK_SPARSE = 0
_NUMBER = r"[-+]?(\d+\.?\d*|\.\d+|nan|inf(inity)?)(e[-+]?\d+)?"
WRITTEN = rf"(?i)^\s*[\[({{]\s*{_NUMBER}([\s,]+{_NUMBER})+[\s,]*[\])}}]\s*$"


class VectorError(ValueError):
    def __init__(self, row: int, text: str) -> None:
        self.row, self.text = row, text


def is_spark(kind: Any) -> bool:
    return pa.types.is_struct(kind) and [field.name for field in kind] == SPARK_FIELDS


def from_spark(column: Any, width: int | None = None) -> Sparse:
    """By default they are as wide as the first. A row without one has NaN in its first column."""
    kinds, sizes, indices, values = column.flatten()
    absent = column.is_null().to_numpy(zero_copy_only=False)
    counts, listed = (pc.list_value_length(x).fill_null(0).to_numpy() for x in (values, indices))
    sparse = kinds.fill_null(1).to_numpy() == SPARK_SPARSE
    sizes = np.where(sparse, sizes.fill_null(0).to_numpy(), counts)
    width = int(sizes[absent.argmin()] if len(sizes) else 0) if width is None else width
    if (odd := ~absent & (sizes != width)).any():
        raise VectorError(odd.argmax(), f"a vector of {sizes[odd.argmax()]} values, not {width}")
    if (odd := listed != counts * sparse).any():
        raise VectorError(odd.argmax(), "a vector whose indices do not match its values")
    starts = np.r_[0, np.cumsum(counts)]
    places = np.arange(starts[-1]) - np.repeat(starts[:-1], counts)
    places[np.repeat(sparse, counts)] = indices.flatten().to_numpy()
    if (odd := (places < 0) | (places >= width)).any():
        row = np.searchsorted(starts, odd.argmax(), "right") - 1
        raise VectorError(int(row), "a vector with an index beyond its size")
    data = values.flatten().to_numpy(zero_copy_only=False, writable=True)
    matrix = sp.csr_array((data, places, starts), (len(column), width))
    matrix.sum_duplicates()
    if width and len(rows := np.flatnonzero(absent)):
        matrix += sp.csr_array((np.full(len(rows), np.nan), (rows, 0 * rows)), matrix.shape)
    return matrix


def are_written(text: Any) -> bool:
    """Whether the first of these cells, which have no nulls, hold numbers between brackets."""
    return len(text) > 0 and pc.mean(pc.match_substring_regex(text[:9], WRITTEN)).as_py() > 0.5


def from_text(text: Any) -> Any:
    """Split "[0.1, 0.2]" as JSON writes it, or "[0.1 0.2]" as NumPy does, into lists of text."""
    bare = pc.ascii_trim(text, "[](){}, \t\r\n")
    bare = pc.if_else(pc.equal(bare, ""), None, bare)
    return pc.ascii_split_whitespace(pc.replace_substring(bare, ",", " "))
