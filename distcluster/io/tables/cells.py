"""What the cells of a table mean: numbers, vectors, missing values or text."""

import functools
import re
from collections.abc import Mapping
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import scipy.sparse as sp

from distcluster.arrays import Array, Sparse
from distcluster.io.options import Options, flag

MISSING = ("", "NA", "N/A", "n/a", "na", "#N/A", "NaN", "nan", "NULL", "null", "None", "<NA>", "?")
NUMBER = r"^[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?$"
# Wider than what can be parsed, so that "1,5" and "$3" are errors and not text to leave out.
NUMBER_LIKE = (
    r"(?i)^['(]?[-+−]?[$€£¥]? ?[-+−]?(\d+([.,'’ \xa0"
    "\u202f"
    r"]\d{2,3})*([.,]\d*)?|[.,]\d+|"
    r"inf|infinity)([ed][-+]?\d+)?[ \xa0]?[-%$€£¥)]?$|^(true|false)$"
)
SPARK_FIELDS = ["type", "size", "indices", "values"]
SPARK_SPARSE = 0
_ENTRY = r"[-+]?(\d+\.?\d*|\.\d+|nan|inf(inity)?)(e[-+]?\d+)?"
WRITTEN_VECTOR = rf"(?i)^\s*[\[({{]\s*{_ENTRY}([\s,]+{_ENTRY})+[\s,]*[\])}}]\s*$"


class CellError(ValueError):
    """A fault in one row of a piece, whose place in the input only the caller knows."""

    def __init__(self, row: int, text: str) -> None:
        self.row, self.text = row, text


def is_text(kind: Any) -> bool:
    return bool(pa.types.is_string(kind) or pa.types.is_large_string(kind))


def is_list(kind: Any) -> bool:
    lists = pa.ListType, pa.LargeListType, pa.FixedSizeListType, pa.ListViewType
    return isinstance(kind, (*lists, pa.LargeListViewType)) and not pa.types.is_map(kind)


def is_spark(kind: Any) -> bool:
    return pa.types.is_struct(kind) and [field.name for field in kind] == SPARK_FIELDS


def is_number(kind: Any) -> bool:
    tests = pa.types.is_integer, pa.types.is_floating, pa.types.is_boolean, pa.types.is_decimal
    return any(test(kind) for test in tests)


def is_span(kind: Any) -> bool:
    """Whether these are pandas's periods or intervals, which Arrow stores as numbers."""
    kind = kind.value_type if pa.types.is_dictionary(kind) else kind
    return getattr(kind, "extension_name", "").startswith("pandas.")


def is_number_like(cell: str) -> bool:
    return re.search(NUMBER_LIKE, cell.strip()) is not None


def decoded(column: Any) -> Any:
    """One array of the values themselves, whatever their layout."""
    if isinstance(column, pa.ChunkedArray):
        column = column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()
    if isinstance(column, pa.ExtensionArray):
        column = column.storage
    if pa.types.is_dictionary(column.type):
        column = decoded(column.dictionary).take(column.indices)
    return column.cast(pa.large_string()) if pa.types.is_string_view(column.type) else column


def blank(column: Any) -> Any:
    """Whether each cell holds nothing: a null, NaN, only spaces, or a list without items."""
    column = decoded(column)
    if is_text(column.type):
        return pc.equal(pc.utf8_trim_whitespace(column), "").fill_null(True)
    if is_list(column.type):
        return pc.equal(pc.list_value_length(column), 0).fill_null(True)
    return column.is_null(nan_is_null=True)


def empty_rows(table: Any) -> Array:
    empty = np.ones(len(table), bool)
    for column in table.itercolumns():
        empty &= blank(column).to_numpy(zero_copy_only=False)
        if not empty.any():
            break
    return empty


def with_constants(table: Any, values: Mapping[str, Any]) -> Any:
    """Add those of these columns that the table lacks, each with one scalar throughout."""
    present = set(table.column_names)
    for name in (name for name in values if name not in present):
        table = table.append_column(name, pa.repeat(values[name], len(table)))
    return table


def tidy(text: Any) -> Any:
    """Trim cells, and make the missing ones null."""
    text = pc.utf8_trim_whitespace(text)
    return pc.if_else(pc.is_in(text, _missing(text.type)), None, text)


def share_of_numbers(text: Any) -> float:
    """The share of cells that look like numbers, among those that are not missing."""
    return float(pc.mean(pc.match_substring_regex(tidy(text), NUMBER_LIKE)).as_py() or 0)


def plain_floats(text: Any, options: Options) -> Any:
    """Return cells as floats if they are plain numbers, else None. It takes no pattern matching."""
    if options.decimal == ",":
        return None
    try:
        return pc.if_else(pc.is_in(text, _missing(text.type)), None, text).cast(pa.float64())
    except pa.ArrowInvalid:
        return None


@functools.cache
def _missing(kind: Any) -> Any:
    return pa.array(MISSING, kind)


def has_one_unit(text: Any) -> bool:
    """Whether nearly all cells are a number and the same unit, as in "12.5 kg"."""
    found = pc.extract_regex(tidy(text).drop_null(), r"^[-+]?[\d.,]+\s?(?P<unit>[^\d\s]{1,8}\d?)$")
    units = found.drop_null().field("unit")
    return len(units) > 0.9 * len(found) and len(units.unique()) == 1


def holds_vectors(column: Any, evenly: bool = False) -> bool:
    """Whether it is text such as "[0.1, 0.2]". Lists of ids or tags are seldom `evenly` long."""
    if not is_text(column.type):
        return False
    text = tidy(column if evenly else column[:64]).drop_null()
    text = text if len(text) or evenly else tidy(column).drop_null()
    if not (_are_vectors(text) and evenly):
        return _are_vectors(text)
    lengths = pc.list_value_length(_split_vectors(text[:100])).drop_null().to_numpy()
    return bool(np.mean(lengths == np.median(lengths)) > 0.9)


def _are_vectors(text: Any) -> bool:
    """Whether the first of these cells, which have no nulls, hold numbers between brackets."""
    return (
        len(text) > 0 and pc.mean(pc.match_substring_regex(text[:9], WRITTEN_VECTOR)).as_py() > 0.5
    )


def _split_vectors(text: Any) -> Any:
    """Split "[0.1, 0.2]" as JSON writes it, or "[0.1 0.2]" as NumPy does, into lists of text."""
    bare = pc.ascii_trim(text, "[](){}, \t\r\n")
    bare = pc.if_else(pc.equal(bare, ""), None, bare)
    return pc.ascii_split_whitespace(pc.replace_substring(bare, ",", " "))


def spark_vectors(column: Any, name: str, width: int | None = None) -> Sparse:
    """By default they are as wide as the first. A row without one has NaN in its first column."""
    column, has = decoded(column), f"column {name!r} has a vector"
    kinds, sizes, indices, values = column.flatten()
    absent = column.is_null().to_numpy(zero_copy_only=False)
    counts, listed = (pc.list_value_length(x).fill_null(0).to_numpy() for x in (values, indices))
    sparse = kinds.fill_null(1).to_numpy() == SPARK_SPARSE
    sizes = np.where(sparse, sizes.fill_null(0).to_numpy(), counts)
    width = int(sizes[absent.argmin()] if len(sizes) else 0) if width is None else width
    if (odd := ~absent & (sizes != width)).any():
        raise CellError(int(odd.argmax()), f"{has} of {sizes[odd.argmax()]} values, not {width}.")
    if (odd := listed != counts * sparse).any():
        raise CellError(int(odd.argmax()), f"{has} whose indices do not match its values.")
    starts = np.r_[0, np.cumsum(counts)]
    places = np.arange(starts[-1]) - np.repeat(starts[:-1], counts)
    places[np.repeat(sparse, counts)] = indices.flatten().to_numpy()
    if (odd := (places < 0) | (places >= width)).any():
        row = np.searchsorted(starts, odd.argmax(), "right") - 1
        raise CellError(int(row), f"{has} with an index beyond its size.")
    data = values.flatten().to_numpy(zero_copy_only=False, writable=True)
    matrix = sp.csr_array((data, places, starts), (len(column), width))
    matrix.sum_duplicates()
    if width and len(rows := np.flatnonzero(absent)):
        matrix += sp.csr_array((np.full(len(rows), np.nan), (rows, 0 * rows)), matrix.shape)
    return matrix


def numbers(column: Any, name: str, options: Options) -> Array:
    """Return a column as (b,) or, if it holds lists, (b, width), with NaN where it is null."""
    column = decoded(column)
    if is_spark(column.type):
        values = spark_vectors(column, name).toarray()
        values[column.is_null().to_numpy(zero_copy_only=False)] = np.nan
        return np.asarray(values)
    if holds_vectors(column):
        column, options = _split_vectors(tidy(column)), Options()
    if is_list(column.type):
        return _vectors(column, name, options)
    if is_text(column.type):
        column = _parse(column, name, options)
    elif pa.types.is_decimal(column.type) or pa.types.is_null(column.type):
        column = column.cast(pa.float64(), safe=False)
    elif pa.types.is_boolean(column.type):
        column = column.cast(pa.uint8())
    elif not is_number(column.type):
        raise CellError(0, f"column {name!r} holds values of type {column.type}, not numbers.")
    return np.asarray(column.to_numpy(zero_copy_only=False))


def _vectors(column: Any, name: str, options: Options) -> Array:
    lengths = pc.list_value_length(column).fill_null(0).to_numpy()
    present = lengths > 0
    width = int(lengths[present.argmax()]) if present.any() else 0
    if (odd := present & (lengths != width)).any():
        row = int(odd.argmax())
        raise CellError(row, f"column {name!r} has a list of {lengths[row]} values, not {width}.")
    try:
        values = numbers(column.flatten(), name, options)
    except CellError as error:
        row = int(np.searchsorted(np.cumsum(lengths), error.row, "right"))
        raise CellError(row, error.text) from None
    width *= int(np.prod(values.shape[1:]))
    if present.all():
        return values.reshape(len(column), width)
    filled = np.full((len(column), width), np.nan, np.result_type(values.dtype, np.float32))
    filled[present] = values.reshape(present.sum(), width)
    return filled


def _parse(written: Any, name: str, options: Options) -> Any:
    if (floats := plain_floats(written, options)) is not None:
        return floats
    text = pc.replace_substring(tidy(written), "−", "-")
    decimal = options.decimal or "."
    if options.thousands:
        mark = "[ \xa0\u202f]" if options.thousands == " " else re.escape(options.thousands)
        grouped = rf"^[-+]?\d{{1,3}}({mark}\d{{3}})+([{decimal}]\d*)?$"
        bare = pc.replace_substring_regex(text, mark, "")
        text = pc.if_else(pc.match_substring_regex(text, grouped), bare, text)
    if decimal == ",":  # A point must then fail to parse, since "1.234" could be a thousand.
        text = pc.replace_substring(pc.replace_substring(text, ".", "_"), ",", ".")
    try:
        return text.cast(pa.float64())
    except pa.ArrowInvalid:
        text = pc.utf8_lower(text)
    for pattern, value in (
        ("^true$", "1"),
        ("^false$", "0"),
        (r"^([-+.\d]+)d([-+]\d+)$", r"\1e\2"),
    ):
        text = pc.replace_substring_regex(text, pattern, value)
    valid = NUMBER + "|^[-+]?(inf|infinity|nan)$"
    if (row := pc.index(pc.match_substring_regex(text, valid), False).as_py()) < 0:
        return text.cast(pa.float64())
    value = written[row].as_py()
    advice = _advice(value.strip(), decimal)
    raise CellError(row, f"column {name!r} holds {value[:60]!r}, which is not a number. {advice}")


def _advice(value: str, decimal: str) -> str:
    ways = []
    if is_number_like(value):
        if re.search(r",\d*\D*$|,\d+[eE]", value) and value.count(",") == 1 and decimal == ".":
            ways.append(f"{flag('decimal', ',')} if the comma marks decimals")
        if grouped := re.search(r"\d([.,'’\s])\d{3}(?!\d)", value):
            mark = grouped[1].strip() or " "
            if mark != decimal or ways:
                ways.append(f"{flag('thousands', mark)} if {mark!r} separates thousands")
    if ways:
        return f"Pass {', or '.join(ways)}."
    return f"Correct it, empty the cell, or leave the column out with {flag('exclude')}."
