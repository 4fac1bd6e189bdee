import ast
import graphlib
from pathlib import Path

import pytest

import distcluster

ROOT = Path(distcluster.__file__).parent
LAYERS = [
    "cli",
    "report",
    "metrics",
    "spectral",
    "mixture",
    "kmeans",
    "base",
    "io",
    "engine",
    "storage",
    "simd",
]
MODULES = {
    ".".join(path.relative_to(ROOT.parent).with_suffix("").parts).removesuffix(".__init__"): path
    for path in ROOT.rglob("*.py")
}


def imports(module):
    """Yield each module that this one imports, also inside functions."""
    for node in ast.walk(ast.parse(MODULES[module].read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert not node.level, f"{module} has a relative import."
            for alias in node.names:
                yield name if (name := f"{node.module}.{alias.name}") in MODULES else node.module


def within(package, names):
    return {name for name in names if f"{name}.".startswith(f"distcluster.{package}.")}


def test_every_package_is_a_layer():
    assert {path.parent.name for path in ROOT.glob("*/__init__.py")} == set(LAYERS)


@pytest.mark.parametrize("layer", LAYERS)
def test_imports_run_downwards(layer):
    used = {name for module in within(layer, MODULES) for name in imports(module)}
    assert not [name for above in LAYERS[: LAYERS.index(layer)] for name in within(above, used)]


def test_no_modules_import_each_other_in_a_circle():
    graph = {name: set(imports(name)) - {name} for name in MODULES if name != "distcluster"}
    assert set(graph) <= set(graphlib.TopologicalSorter(graph).static_order())


def test_kernels_know_neither_dask_nor_zarr():
    kernels = within("simd", MODULES) | {name for name in MODULES if ".kernels" in name}
    used = {name for module in kernels for name in imports(module)}
    assert not {name.partition(".")[0] for name in used} & {"dask", "distributed", "zarr", "fsspec"}
    assert used & set(MODULES) <= kernels | {"distcluster.arrays"}
