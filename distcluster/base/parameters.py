"""What each parameter may be."""

import os
from collections.abc import Callable, Mapping
from numbers import Integral, Real
from typing import Any, NamedTuple

import numpy as np

from distcluster.arrays import Array


class Rule(NamedTuple):
    accepts: Callable[[Any], bool]
    description: str

    def __or__(self, other: Rule) -> Rule:
        def either(value: Any) -> bool:
            return self.accepts(value) or other.accepts(value)

        return Rule(either, f"{self.description} or {other.description}")


def one_of(*choices: str | None) -> Rule:
    return Rule(
        lambda x: isinstance(x, str | None) and x in choices, " or ".join(map(repr, choices))
    )


def integer(least: int) -> Rule:
    return Rule(lambda x: _is_number(x, Integral) and x >= least, f"an integer of {least} or more")


def _is_number(value: Any, kind: type = Real) -> bool:
    # Naming `int` skips the slow test for an abstract class, which a one-row predict would feel.
    return isinstance(value, (int, kind)) and not isinstance(value, bool) and abs(value) < np.inf  # type: ignore[arg-type]


NONE = one_of(None)
COUNT = integer(1)
COUNT_OR_AUTO = COUNT | one_of("auto")
POSITIVE = Rule(lambda x: _is_number(x) and x > 0, "a positive number")
NOT_NEGATIVE = Rule(lambda x: _is_number(x) and x >= 0, "a number of 0 or more")
FRACTION = Rule(lambda x: _is_number(x) and 0 < x < 1, "a number between 0 and 1")
BOOLEAN = Rule(lambda x: isinstance(x, bool | np.bool_), "True or False")
FUNCTION = Rule(callable, "a function")
ARRAY = Rule(lambda x: not isinstance(x, str) and hasattr(x, "__len__"), "an array")
PATH = Rule(lambda x: isinstance(x, str | os.PathLike), "a path or URL")
METRIC = one_of("euclidean", "cosine")
SHARED = {
    "random_state": NONE | integer(0) | Rule(
        lambda x: isinstance(x, np.random.RandomState | np.random.Generator), "a NumPy generator"
    ),
    "verbose": BOOLEAN | integer(0),
    "standardize": BOOLEAN,
    "pca": NONE | COUNT,
    "missing": one_of("error", "skip", "impute"),
    "work_dir": NONE | PATH,
    "memory_limit": NONE | POSITIVE | Rule(lambda x: isinstance(x, str), "a size such as '2GB'"),
}  # fmt: skip


def check(estimator: Any, rules: Mapping[str, Rule]) -> None:
    for name, rule in {**SHARED, **rules}.items():
        if not rule.accepts(value := getattr(estimator, name)):
            raise ValueError(f"{name} must be {rule.description}, not {value!r}.")


def finite_array(name: str, value: Any, shape: tuple[int, ...]) -> Array:
    array = np.array(value.toarray() if hasattr(value, "toarray") else value, np.float64)
    if array.shape != shape:
        raise ValueError(f"{name} must have shape {shape}, but it has shape {array.shape}.")
    if not np.isfinite(array).all():
        raise ValueError(f"{name} must not contain NaN or infinity.")
    return array


def seed_from(random_state: Any) -> int:
    if isinstance(random_state, Integral):
        return int(random_state)
    if isinstance(random_state, np.random.Generator):
        return int(random_state.integers(2**31))
    return int((random_state or np.random).randint(2**31 - 1))
