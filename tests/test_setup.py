"""The Makefile and the image, with scripts in place of the programs that would install things."""

import os
import shutil
import subprocess
import sys
import sysconfig
import tomllib
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
WANTED = (ROOT / ".python-version").read_text().strip()
RUNNING = sysconfig.get_python_version()
pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(sys.platform == "win32", reason="These are shell scripts."),
]


def script(path, text):
    path.parent.mkdir(exist_ok=True)
    path.write_text(f"#!/bin/sh\n{text}\n")
    path.chmod(0o755)


@pytest.fixture
def make(tmp_path):
    """Runs make in a clone whose only Python is a shim that fails."""
    shutil.copytree(ROOT / ".ci", tmp_path / ".ci")
    shutil.copy(ROOT / "Makefile", tmp_path)
    (tmp_path / "pyproject.toml").touch()
    (tmp_path / ".python-version").write_text(RUNNING)
    script(tmp_path / f"shims/python{RUNNING}", "exit 127")
    for name in ("make", "bash", "cat", "dirname", "rm", "mkdir", "ln"):
        (tmp_path / "shims" / name).symlink_to(shutil.which(name))

    def make(*arguments):
        env = {"PATH": f"{tmp_path}/shims:{tmp_path}/bin"}
        return subprocess.run(
            ["make", *arguments], cwd=tmp_path, env=env, text=True, capture_output=True
        )

    return make


def version_in(venv):
    question = "import sysconfig; print(sysconfig.get_python_version())"
    return subprocess.check_output([venv / "bin/python", "-c", question], text=True).strip()


def test_make_says_how_to_get_a_python_that_it_cannot_find(make):
    done = make("demo")
    assert done.returncode
    assert f"pyenv install {RUNNING}" in done.stderr


def test_make_looks_behind_a_shim_and_replaces_another_pythons_venv(make, tmp_path):
    script(tmp_path / f"bin/python{RUNNING}", f'exec "{sys.executable}" "$@"')
    venv = tmp_path / ".venv"
    venv.mkdir()
    script(venv / "bin/python", "echo 3.9")
    for name in ("pyvenv.cfg", "installed"):
        (venv / name).touch()
    assert not make(".venv/pyvenv.cfg").returncode
    assert version_in(venv) == RUNNING
    assert not (venv / "installed").exists()

    (venv / "installed").touch()
    assert make("--question", ".venv/installed").returncode == 0
    (tmp_path / ".python-version").write_text("3.99")
    assert "Python 3.99 is needed" in make("test").stderr
    assert (venv / "installed").exists()


def test_make_gets_its_python_from_conda_and_clears_no_other_folder(make, tmp_path):
    prefix = f".tools/python{RUNNING}"
    install = f'mkdir -p {prefix}/bin; ln -s "{sys.executable}" {prefix}/bin/python'
    script(tmp_path / "bin/mamba", f'case "$*" in *python={RUNNING}*) {install} ;; esac')
    script(tmp_path / "mine/notes", "")
    assert not make("VENV=mine", "mine/pyvenv.cfg").returncode
    assert version_in(tmp_path / "mine") == RUNNING
    assert (tmp_path / "mine/notes").exists()


def test_every_file_names_the_same_python():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]
    assert project["requires-python"] == f">={WANTED}"
    for name in ("deploy/Dockerfile", "docs/deployment.md"):
        assert f"python:{WANTED}-slim" in (ROOT / name).read_text(encoding="utf-8")


@pytest.mark.parametrize(
    ("features", "target"), [("-avx2", "built-for"), ("-avx2,+unheard-of", "native")]
)
def test_the_images_kernels_are_for_cpus_that_have_their_features(features, target):
    env = {
        "PATH": os.environ["PATH"],
        "KERNEL_CPU_NAME": "built-for",
        "KERNEL_CPU_FEATURES": features,
    }
    line = [ROOT / "deploy/image/start", "sh", "-c", "echo ${NUMBA_CPU_NAME:-native}"]
    assert subprocess.check_output(line, env=env, text=True).strip() == target
