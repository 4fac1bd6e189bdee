"""What to take from an input, and how to read it."""

import codecs
import dataclasses
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from distcluster.io.formats import FORMATS
from distcluster.words import NAMES_LISTED, listed

Filters = tuple[tuple[tuple[str, str, Any], ...], ...]
"""A row passes if it meets every (column, operator, value) of any one of them."""
COMPARISONS = {
    "==": "equal",
    "=": "equal",
    "!=": "not_equal",
    "<": "less",
    "<=": "less_equal",
    ">": "greater",
    ">=": "greater_equal",
}


def flag(name: str, value: object = None) -> str:
    """Name an option for users of the command and of the library alike."""
    switch = "--" + name.replace("_", "-")
    if value is None:
        return f"{switch} ({name}=)"
    if isinstance(value, bool):
        return f"{switch if value else '--no-' + switch[2:]} ({name}={value})"
    return f"{switch} {value!r} ({name}={value!r})"


def listing(names: Any, most: int = NAMES_LISTED) -> str:
    return listed(list(map(repr, names)), most)


def checked_filters(filters: Any) -> Filters:
    """Take either of pyarrow's forms: a list of terms, or a list of such lists."""

    def checked(term: Any) -> tuple[str, str, Any]:
        match term:
            case [str() | int() as name, "in" | "not in" as operator, values]:
                if isinstance(values, Iterable) and not isinstance(values, str | bytes):
                    return str(name), operator, tuple(sorted(values, key=repr))
            case [str() | int() as name, str(operator), value] if operator in COMPARISONS:
                return str(name), operator, value
        raise ValueError(
            f"{flag('filters')} takes a list of (column, operator, value), not {term!r}. The "
            f"operators are {listing(COMPARISONS)}, and 'in' and 'not in' with a list of values."
        )

    match filters:
        case [[[*_], *_], *_] if all(isinstance(x, list | tuple) for x in filters):
            return tuple(tuple(map(checked, terms or [terms])) for terms in filters)
        case [*terms]:
            return (tuple(map(checked, terms)),)
    return ((checked(filters),),)


class Encoding(NamedTuple):
    """What a model remembers of how its table was read."""

    levels: Mapping[str, list[str]]
    """The values of each column of categories."""
    weight_column: str | None


@dataclass(frozen=True)
class Options:
    """The parameters of `read`, which describes them."""

    key: str | None = None
    columns: tuple[str, ...] | None = None
    exclude: tuple[str, ...] | None = None
    id_column: str | None = None
    truth: str | None = None
    keep_columns: tuple[str, ...] | None = None
    categories: tuple[str, ...] | None = None
    weight_column: str | None = None
    filters: Filters | None = None
    feature_dims: tuple[str | int, ...] | None = None
    fill_absent: bool = False
    graph: bool = False
    delimiter: str | None = None
    decimal: str | None = None
    thousands: str | None = None
    encoding: str | None = None
    header: bool | None = None
    footer: bool | None = None
    skip_rows: int | None = None
    format: str | None = None
    storage_options: Mapping[str, Any] | None = field(default=None, repr=False)
    fitted: Encoding | None = field(default=None, repr=False)
    """Not the user's to give: a fitted model adds it."""

    def __post_init__(self) -> None:
        if self.format not in (None, *FORMATS):
            raise ValueError(f"{flag('format')} must be one of {listing(FORMATS)}.")
        if self.decimal not in (None, ".", ","):
            raise ValueError(f"{flag('decimal')} must be '.' or ',', not {self.decimal!r}.")
        if self.thousands is not None and self.thousands == (self.decimal or "."):
            raise ValueError(f"{flag('thousands')} and {flag('decimal')} must differ.")
        if self.delimiter is not None and len(self.delimiter.encode()) != 1:
            raise ValueError(
                f"{flag('delimiter')} must be one ASCII character, 'tab' or 'space', "
                f"not {self.delimiter!r}."
            )
        if not isinstance(self.header, bool | None):
            raise ValueError(f"header must be True, False or None, not {self.header!r}.")
        if (self.skip_rows or 0) < 0:
            raise ValueError(f"{flag('skip_rows')} cannot be negative.")
        try:
            codecs.lookup(self.encoding or "utf-8")
        except LookupError:
            raise ValueError(f"{flag('encoding', self.encoding)} is not known.") from None

    def named_columns(self) -> set[str]:
        """The columns that some option has a use for."""
        tested = (name for terms in self.filters or () for name, *_ in terms)
        names = (
            self.id_column,
            self.truth,
            self.weight_column,
            *(self.categories or ()),
            *([*self.fitted.levels, self.fitted.weight_column] if self.fitted else ()),
            *tested,
            *(self.columns or ()),
            *(self.keep_columns or ()),
        )
        return {name for name in names if name is not None}

    def given(self) -> dict[str, Any]:
        """The options that were set, but for credentials."""
        return {
            option.name: getattr(self, option.name)
            for option in dataclasses.fields(self)
            if option.repr and getattr(self, option.name) is not option.default
        }

    def allow(self, what: str, *names: str) -> None:
        """Refuse any option that would otherwise be ignored without a word."""
        for name in self.given():
            if name not in (*names, "graph", "format"):
                raise ValueError(f"{flag(name)} does not apply to {what}.")


TABLE_OPTIONS = (
    "columns",
    "exclude",
    "id_column",
    "truth",
    "keep_columns",
    "categories",
    "weight_column",
    "filters",
    "decimal",
    "thousands",
)
TEXT_OPTIONS = (*TABLE_OPTIONS, "delimiter", "encoding", "header", "footer", "skip_rows")
