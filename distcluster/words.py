"""Counts and lists in messages."""

from collections.abc import Sequence

NAMES_LISTED = 12  # About two lines of a terminal.


def count(n: int, noun: str) -> str:
    return f"{n:,} {noun}{'' if n == 1 else 'es' if noun.endswith('s') else 's'}"


def listed(names: Sequence[str], most: int = NAMES_LISTED) -> str:
    more = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(names[:most]) + more
