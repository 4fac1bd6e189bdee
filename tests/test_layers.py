import ast
from pathlib import Path

import pytest

import distcluster

ROOT = Path(distcluster.__file__).parent
MAY_IMPORT = {
    "kernels": set(),
    "storage": set(),
    "engine": {"storage"},
    "algorithms": {"kernels", "engine", "storage"},
    "readers": {"engine", "storage"},
}
MAY_IMPORT["estimators"] = set(MAY_IMPORT)
MAY_IMPORT["report"] = set(MAY_IMPORT)
MAY_IMPORT["cli"] = set(MAY_IMPORT)


def imports(layer):
    """Yield each of a layer's files with a dotted name that it imports, also inside functions."""
    for path in [*ROOT.glob(f"{layer}.py"), *ROOT.glob(f"{layer}/**/*.py")]:
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            if isinstance(node, ast.Import | ast.ImportFrom):
                assert not getattr(node, "level", 0), f"{path} has a relative import."
                prefix = node.module.split(".") if isinstance(node, ast.ImportFrom) else []
                yield from ((path.name, prefix + alias.name.split(".")) for alias in node.names)


def test_every_package_is_a_layer():
    assert {path.parent.name for path in ROOT.glob("*/__init__.py")} <= set(MAY_IMPORT)


@pytest.mark.parametrize("layer", MAY_IMPORT)
def test_imports_run_one_way(layer):
    above = set(MAY_IMPORT) - MAY_IMPORT[layer] - {layer}
    if "estimators" in above:
        above |= set(distcluster.__all__)
    forbidden = [["distcluster", name] for name in above]
    assert not [(file, name) for file, name in imports(layer) if name[:2] in forbidden]


def test_kernels_know_neither_dask_nor_zarr():
    libraries = {name[0] for _, name in imports("kernels")}
    assert not libraries & {"dask", "dask_ml", "distributed", "zarr", "fsspec"}
