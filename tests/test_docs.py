import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import xarray as xr

from distcluster.cli import main

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def code_of(page):
    return re.findall(r"^```python\n(.*?)^```", page.read_text(encoding="utf-8"), re.M | re.S)


@pytest.fixture
def files(tmp_path, monkeypatch):
    """Made-up stand-ins for the files that the pages name."""
    monkeypatch.chdir(tmp_path)
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.normal(size=(30, 2)), columns=["bill", "mass"])
    table.assign(species="made up", year=2009).to_csv("penguins.csv", index=False)
    scene = xr.Dataset({"reflectance": (("band", "y", "x"), rng.random((3, 8, 9)))})
    scene.to_zarr("scene.zarr", zarr_format=2)
    command = "kmeans scene.zarr --feature-dims band -k 2 -o run.zarr --quiet"
    assert not main(command.split())


@pytest.mark.parametrize("page", list(filter(code_of, PAGES)), ids=lambda page: page.name)
def test_python_in_the_docs_runs_and_prints_what_it_says(page, files, capsys):
    names = {}
    for code in code_of(page):
        exec(code, names)
        promised = re.findall(r"^print\(.*\)  # (.*)$", code, re.M)
        assert set(promised) <= set(capsys.readouterr().out.splitlines())


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for link in re.findall(r"\]\((?!https?:)([^)]+)\)", page.read_text(encoding="utf-8")):
        name, _, anchor = link.partition("#")
        target = page.parent / name if name else page
        assert target.exists(), link
        if anchor:
            headings = re.findall(r"^#+ (.*)$", target.read_text(encoding="utf-8"), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", x).lower().replace(" ", "-") for x in headings]
