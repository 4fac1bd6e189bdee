"""Picks a matrix out of a Zarr or HDF5 group: an array, or a sparse group as AnnData stores it."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any

from distcluster.arrays import is_a
from distcluster.engine.runtime import Runtime
from distcluster.io.arrays.stored import Stored, is_stored_array, is_stored_group
from distcluster.io.arrays.transposing import transposed
from distcluster.io.blocks import CsrRows
from distcluster.io.keeping import sparse_rows
from distcluster.io.options import Options, flag
from distcluster.storage.rows import Rows
from distcluster.storage.zarr_rows import CSR_PARTS

MOST_CHOICES = 30  # More would bury the message.
DEEPEST = 8  # HDF5 links can form a cycle.


def only_choice(shapes: Mapping[str, tuple[int, ...]], key: str | None, name: str) -> str:
    """Return the name of the only matrix, unless a `key` was given that is not there."""
    if key is None and len(shapes) == 1:
        return next(iter(shapes))
    if not shapes:
        raise ValueError(f"{name} holds no numeric array of two or more dimensions.")
    choices = ", ".join(
        f"{x!r} {tuple(map(int, shapes[x]))}" for x in sorted(shapes)[:MOST_CHOICES]
    )
    problem = "holds several arrays" if key is None else f"has no array {key!r}"
    raise ValueError(f"{name} {problem}. Pick one with {flag('key')}: {choices}.")


def pick(group: Any, options: Options, name: str, runtime: Runtime) -> tuple[Any, str]:
    """Return an array or sparse rows, and its key."""
    key = options.key
    with _reading(group, name):
        node = group.get(key) if key else group
        found = is_stored_array(node) or _is_sparse(node)
        shapes = {} if found else dict(_matrices(group, ""))
    key = key or "" if found else only_choice(shapes, key, name)
    with _reading(group, name):
        node = group[key] if key else group
        if is_stored_array(node):
            return node, key
        parts = [node[part] for part in CSR_PARTS]
    return _sparse_rows(node, parts, f"{name}: {key}", options.fill_absent, runtime), key


def _reading(group: Any, name: str) -> AbstractContextManager[None]:
    if not is_a(group, "zarr", "Group"):
        return nullcontext()
    from distcluster.io.arrays.zarr_input import reading_metadata

    return reading_metadata(name)


def _is_sparse(group: Any) -> bool:
    return is_stored_group(group) and all(part in group for part in CSR_PARTS)


def _attribute(group: Any, *names: str) -> Any:
    return next((group.attrs[name] for name in names if name in group.attrs), None)


def _shape(group: Any) -> tuple[int, ...]:
    shape = _attribute(group, "shape", "h5sparse_shape")
    return () if shape is None else tuple(map(int, shape))


def _matrices(group: Any, prefix: str) -> Iterator[tuple[str, tuple[int, ...]]]:
    for name in group:
        if is_stored_array(node := group.get(name)):
            if node.ndim > 1 and node.dtype.kind in "biuf":
                yield prefix + name, node.shape
        elif _is_sparse(node):
            yield prefix + name, _shape(node)
        elif is_stored_group(node) and prefix.count("/") < DEEPEST:
            yield from _matrices(node, f"{prefix}{name}/")


def check_csr(shape: Sequence[int], parts: Sequence[Any], name: str) -> None:
    data, indices, indptr = parts
    if indptr.shape != (shape[0] + 1,) or data.shape != indices.shape:
        raise ValueError(f"{name} is damaged: its arrays do not fit the shape {tuple(shape)}.")


def _sparse_rows(
    group: Any, parts: list[Any], name: str, fill_absent: bool, runtime: Runtime
) -> Rows:
    kind, shape = str(_attribute(group, "encoding-type", "h5sparse_format")), _shape(group)
    # The three arrays alone could be either, and the wrong guess would read them transposed.
    if not ("csr" in kind or "csc" in kind) or len(shape) != 2:
        raise ValueError(
            f"{name} is not marked as CSR or CSC, with the attributes shape and encoding-type, "
            "such as 'csr_matrix'."
        )
    shape = shape[::-1] if "csc" in kind else shape
    check_csr(shape, parts, name)
    data = Stored.of(parts[0], name, fill_absent)
    # Chunks of indices that are all 0 are common, and their loss shows in other ways.
    indices, indptr = (Stored.of(part, name, fill_absent=True).rows for part in parts[1:])
    rows = CsrRows(data.packing.applied(data.rows), indices, indptr, shape[1])
    rows.notes = data.notes
    rows.doubtful = any(Stored.of(part, name, fill_absent=False).absence for part in parts[1:])
    if rows.doubtful and indptr.read(shape[0], shape[0] + 1)[0] != rows.nnz:
        raise ValueError(f"{name} is damaged: the last chunk of its indptr is not stored.")
    if "csc" in kind:
        return transposed(sparse_rows(rows, runtime) if rows.in_memory else rows, rows.nnz, runtime)
    return rows
