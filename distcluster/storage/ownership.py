"""Tells our own files from a user's, where no finished record lists them."""

import os
import re
from functools import partial

from distcluster.storage.store import DRAFT, Store

NODE_OPENING = b'{\n "zarr_format": 3,\n "node_type": "'
"""How `write_node` begins, and the zarr library does not."""
RUN_OPENING = b'{"zarr_format": 3, "node_type": "group", "attributes": {"distcluster"'
"""How a run's own record begins, which is written without indents."""
NODE_FILE = re.compile(
    rf"(?P<node>(.*/)??)((?P<early>c(\.\d+)+|{DRAFT})|c(/\d+)*|zarr\.json)", re.DOTALL
)
"""A file of a Zarr node. The `early` ones are written before the node's metadata."""


def in_the_way(url: str) -> FileExistsError:
    return FileExistsError(
        f"{url} has a name that distcluster needs, but distcluster did not write it, so it is left "
        "alone. Move it, or choose another place."
    )


def is_own_node(text: bytes | None) -> bool:
    """Whether metadata is ours, even if a crash has cut it short or left zeros."""
    return any(
        opening.startswith((text or b"")[: len(opening)].rstrip(b"\0"))
        for opening in (NODE_OPENING, RUN_OPENING)
    )


def require_own(store: Store) -> None:
    """Refuse to make a node of a file, a link, or another program's node."""
    if store.is_file():
        raise in_the_way(store.url)
    if (store / "zarr.json").is_link() or not is_own_node(store.get("zarr.json")):
        raise in_the_way(f"{store.url}/zarr.json")


def require_writable(store: Store, name: object = None) -> None:
    """Refuse a folder on a disk that can neither be made nor be written to."""
    folder = store.url
    while store.is_local and not os.path.lexists(folder):
        folder = os.path.dirname(folder)
    if store.is_local and not (os.path.isdir(folder) and os.access(folder, os.W_OK)):
        raise PermissionError(
            f"{name or store.url} cannot be written: {folder} is no writable folder."
        )


def writable_place(path: str | os.PathLike[str]) -> tuple[Store, str]:
    """The folder and the name of a single file to write, for which no folder is made."""
    folder, name = Store.holding(path)
    if folder.is_local and not os.path.lexists(folder.url):
        raise FileNotFoundError(
            f"{path} cannot be written: the folder {folder.url} does not exist."
        )
    require_writable(folder, path)
    return folder, name


def own_files(store: Store, names: list[str]) -> list[str]:
    """Pick the metadata that we wrote, and the chunks that are in no other program's node."""
    matches = list(filter(None, map(NODE_FILE.fullmatch, names)))
    described = [x for x in matches if x[0].endswith("zarr.json")]
    texts = store.each(store.get, [x[0] for x in described])
    is_ours = {x["node"]: is_own_node(text) for x, text in zip(described, texts, strict=True)}
    return [x[0] for x in matches if is_ours.get(x["node"], x["early"])]


def clear_nodes(store: Store) -> None:
    """Remove a stage, a checkpoint or a draft, but for what others have put there."""
    store.clear(partial(own_files, store))
