"""Every block in the README and the manual is run here, or is listed below with the reason."""

import json
import re
import runpy
import shlex
import shutil
import sys
from pathlib import Path

import anndata
import numpy as np
import pandas as pd
import pytest
import rasterio
import xarray as xr
import zarr

from distcluster.cli import main
from distcluster.cli.parser import parse

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
SCHEDULER = "tcp://host:8786"

# How a command begins, and why it is not run here.
NOT_RUN = {
    "pip install": "It needs a package index. .ci/newest installs the package.",
    "make demo": "It builds an environment. test_examples.py runs the demo's program.",
    "make test": "It is this suite.",
    "make benchmark": "It installs the peers, and times them.",
    "python -m benchmarks": "Timings take minutes. It is run with --list.",
    "tests/cluster/isolated python -m benchmarks.": "It needs a network of its own, and minutes.",
    "docker build": "It needs Docker. deploy/image/check builds the image with buildah.",
    "kubectl": "It needs a Kubernetes cluster.",
    "helm": "The same. cluster/test_kubernetes.py renders the chart, and runs its pods' commands.",
    "python deploy/slurm/run.py": "It needs Slurm. cluster/test_slurm.py runs it on stand-ins.",
}
# The pages whose one block without a language is a diagram.
DIAGRAMS = {"algorithms.md", "architecture.md"}


def blocks_of(page):
    """The language and the text of each block."""
    fenced = r"^ *(`{3,}|~{3,}) *([^\n]*)\n(.*?)^ *\1"
    return [x[1:] for x in re.findall(fenced, page.read_text(encoding="utf-8"), re.M | re.S)]


def commands_in(language, text):
    lines = text.replace("\\\n", " ").splitlines()
    if language == "console":
        lines = [line[2:] for line in lines if line.startswith("$ ")]
    elif language != "sh":
        return []
    return [words for line in lines if (words := shlex.split(line, comments=True))]


def commands_of(page):
    return [words for block in blocks_of(page) for words in commands_in(*block)]


def runs_something(page):
    has_python = any(language == "python" for language, _ in blocks_of(page))
    return has_python or any(words[0] == "distcluster" for words in commands_of(page))


OTHER_COMMANDS = [words for x in PAGES for words in commands_of(x) if words[0] != "distcluster"]


def each(pages):
    return pytest.mark.parametrize("page", list(pages), ids=lambda page: page.name)


@pytest.fixture(scope="module")
def stand_ins(tmp_path_factory, blobs, planted):
    """Made-up files under the names that the pages use. The folder s3 stands for s3://."""
    folder, rng = tmp_path_factory.mktemp("stand-ins"), np.random.default_rng(0)
    for name in ("lake", "s3/lake/events", "s3/bucket"):
        (folder / name).mkdir(parents=True)

    X, kind = blobs(120, 3)
    table = pd.DataFrame(X, columns=["a", "b", "c"])
    holed, names = table.mask(np.eye(120, 3, dtype=bool)), np.take(["x", "y", "z"], kind)
    table.to_csv(folder / "data.csv", index=False)
    table.to_csv(folder / "readings.csv", index_label="time")
    holed.assign(species=names, year=2009).to_csv(folder / "penguins.csv", index=False)
    holed.assign(plan=names).to_csv(folder / "customers.csv", index=False)
    table.assign(user=names, day="Monday").to_parquet(folder / "s3/lake/events/0.parquet")
    zarr.save_array(folder / "s3/bucket/rows.zarr", blobs(400, 8, 8)[0])
    np.save(folder / "new_rows.npy", blobs(20, 8, 8)[0])
    anndata.AnnData(X, obsm={"X_pca": X}).write_h5ad(folder / "cells.h5ad")

    texts = {
        "url": [f"page/{i}" for i in range(2400)],
        "lang": rng.choice(["de", "en"], 2400),
        "year": rng.choice([2019, 2020], 2400),
        "embedding": list(blobs(2400, 8, 8)[0].astype(np.float32)),
    }
    pd.DataFrame(texts).to_parquet(folder / "lake/0.parquet")
    edges = pd.DataFrame(np.transpose(planted(150)[0].nonzero()), columns=["source", "target"])
    edges.to_csv(folder / "edges.csv", index=False)

    bands = X.T.reshape(3, 10, 12)
    grid = {"crs": "EPSG:32633", "transform": rasterio.Affine(10, 0, 0, 0, -10, 0)}
    with rasterio.open(folder / "scene.tif", "w", "GTiff", 12, 10, 3, dtype=X.dtype, **grid) as tif:
        tif.write(bands)
    scene = xr.Dataset({"reflectance": (("band", "y", "x"), bands)})
    scene.to_zarr(folder / "scene.zarr", zarr_format=2)
    fit = "kmeans", folder / "scene.zarr", "--feature-dims=band", "-k2", "-o", folder / "run.zarr"
    assert not main([*map(str, fit), "--quiet"])
    return folder


@each(filter(runs_something, PAGES))
def test_a_page_runs_from_top_to_bottom(page, stand_ins, tmp_path, monkeypatch, request, capsys):
    shutil.copytree(stand_ins, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    if any("-o run.zarr" in text for _, text in blocks_of(page)):  # It makes its own.
        shutil.rmtree("run.zarr")

    def local(text):
        text = text.replace("s3://", f"{tmp_path.as_posix()}/s3/")
        assert "://" not in text.replace(SCHEDULER, ""), "This address has no stand-in."
        if SCHEDULER not in text:
            return text
        with request.getfixturevalue("on_cluster")() as client:
            return text.replace(SCHEDULER, client.scheduler.address)

    names = {}
    for language, text in blocks_of(page):
        if language == "python":
            exec(local(text), names)
            # A comment on a print is its output, unless it is a sentence.
            promised = re.findall(r"^print\(.*\)  # (.*[^.\n])$", text, re.M)
            assert set(promised) <= set(capsys.readouterr().out.splitlines())
        for program, *arguments in commands_in(language, text):
            if program == "distcluster":
                assert not main(list(map(local, arguments))), capsys.readouterr().err


def test_the_summary_shown_is_that_of_the_real_penguins(data_folder, tmp_path, monkeypatch, capsys):
    def steady(lines):
        """Without what another CPU may change: times, last digits and the clusters' order."""
        kept = [line for line in lines if not line.startswith(("$ ", "Fit ", "Time "))]
        return [sorted(re.findall(r"[\w.]+", line)) for line in kept]

    shutil.copy(data_folder / "files/penguins.csv", tmp_path)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("COLUMNS", "100")
    shown = dict(blocks_of(ROOT / "docs/command-line.md"))["console"]
    assert not main(commands_in("console", shown)[0][1:])
    printed = capsys.readouterr().out
    assert steady(printed.splitlines()) == steady(shown.splitlines()), printed


@each(PAGES)
def test_each_block_is_run_or_has_a_reason(page):
    others = [x for x, text in blocks_of(page) if x != "python" and not commands_in(x, text)]
    assert others == [""] * (page.name in DIAGRAMS)
    for words in commands_of(page):
        assert words[0] == "distcluster" or " ".join(words).startswith(tuple(NOT_RUN)), words


def test_each_reason_is_still_needed():
    for start in NOT_RUN:
        assert any(" ".join(words).startswith(start) for words in OTHER_COMMANDS), start


@pytest.mark.parametrize("words", OTHER_COMMANDS, ids=lambda words: " ".join(words[:4]))
def test_a_command_that_is_not_run_names_what_exists(words, monkeypatch):
    for word in words:
        if word.startswith(("deploy/", "tests/")):
            assert (ROOT / word).exists()
        if word.startswith("job.args="):
            parse(json.loads(word.removeprefix("job.args=")))
    match words:
        case ["make", target, *_]:
            assert f"\n{target}:" in (ROOT / "Makefile").read_text(encoding="utf-8")
        case ["python", "deploy/slurm/run.py", *_]:
            parse(words[words.index("--") + 1 :])
        case ["python", "-m", "benchmarks", *arguments]:
            monkeypatch.setattr(sys, "argv", ["benchmarks", *arguments, "--list"])
            assert not runpy.run_module("benchmarks")["main"]()


@each(PAGES)
def test_links_lead_somewhere(page):
    for link in re.findall(r"\]\((?!https?:)([^)]+)\)", page.read_text(encoding="utf-8")):
        name, _, anchor = link.partition("#")
        target = page.parent / name if name else page
        assert target.exists(), link
        if anchor:
            headings = re.findall(r"^#+ (.*)$", target.read_text(encoding="utf-8"), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", x).lower().replace(" ", "-") for x in headings]


def test_the_readme_leads_to_every_page():
    readme = PAGES[0].read_text(encoding="utf-8")
    assert not [page.name for page in PAGES[1:] if f"](docs/{page.name})" not in readme]
