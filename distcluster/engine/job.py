"""What a pass does to a range of blocks, wherever it runs."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from distcluster.engine.blas import one_blas_thread
from distcluster.storage.outage import patiently
from distcluster.storage.rows import Grid, Rows, Span

# Once glibc has freed a block this large, it recycles smaller ones. Until then it maps each
# kernel's scratch afresh, and the page faults can cost a third of a pass.
np.empty(2**24, np.uint8)

Merge = Callable[[Any, Any], Any]
Forest = list[tuple[int, int, Any]]
"""Summaries of adjacent subtrees, each with its first block and its number of blocks."""


class Input(Protocol):
    def block(self, span: Span) -> Any: ...


class Sink(Protocol):
    def put(self, span: Span, block: Any) -> None: ...

    def has(self, span: Span) -> bool: ...


@dataclass(frozen=True)
class Job:
    """A pure kernel with its inputs and outputs.

    Summaries merge along one binary tree over the block numbers, so the rounding is the same
    however the blocks are shared among tasks.
    """

    kernel: Callable[..., Any]
    grid: Grid
    inputs: Sequence[Input]
    outputs: Sequence[Sink] = ()
    merge: Merge | None = None
    resume: bool = False

    def fold(self, blocks: range, on_block: Callable[[], None] = lambda: None) -> Forest:
        forest: Forest = []
        with one_blas_thread():
            for number in blocks:
                if number + 1 in blocks:
                    self._expect(self.grid.span(number + 1))
                self._graft(forest, (number, 1, self.apply(self.grid.span(number))))
                on_block()
        return forest

    def join(self, *forests: Forest) -> Forest:
        """Merge the results of adjacent ranges."""
        joined: Forest = []
        for forest in forests:
            for tree in forest:
                self._graft(joined, tree)
        return joined

    def total(self, forest: Forest) -> Any:
        return functools.reduce(self._merge, (summary for _, _, summary in forest))

    def _expect(self, span: Span) -> None:
        for source in self.inputs:
            if isinstance(source, Rows):
                source.expect(span)

    def apply(self, span: Span) -> Any:
        if self.resume and all(output.has(span) for output in self.outputs):
            return None
        return self.deliver(span, self.kernel(*(patiently(x.block, span) for x in self.inputs)))

    def deliver(self, span: Span, result: Any) -> Any:
        """Put what the kernel made of a block into the outputs, and return its summary."""
        if not self.outputs:
            return result
        parts = result if isinstance(result, tuple) else (result,)
        for output, block in zip(self.outputs, parts, strict=False):
            output.put(span, block)
        return parts[-1] if self.merge else None

    def _graft(self, forest: Forest, tree: tuple[int, int, Any]) -> None:
        first, size, summary = tree
        while forest and forest[-1][1] == size and forest[-1][0] % (2 * size) == 0:
            first, _, left = forest.pop()
            size, summary = 2 * size, self._merge(left, summary)
        forest.append((first, size, summary))

    def _merge(self, left: Any, right: Any) -> Any:
        return self.merge(left, right) if self.merge else None


def grid_of(part: Any) -> Grid:
    """The blocks of an input or an output."""
    return part if isinstance(part, Grid) else part.grid
