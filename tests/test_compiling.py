import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import distcluster

PROGRAM = """
import numpy as np
from distcluster.spectral.kernels.graph import chebyshev_step

product, residuals, zeros = np.full((1, 8), 5.0), np.full((1, 8), 2.0), np.zeros((1, 8))
chebyshev_step(product, zeros, zeros, residuals, 0.0, np.ones((2, 8)))
print(product[0, 0], sum(chebyshev_step.stats.cache_hits.values()))
"""


@pytest.fixture
def kernels(tmp_path):
    source, ignored = Path(distcluster.__file__).parent, shutil.ignore_patterns("__pycache__")
    return shutil.copytree(source, tmp_path / "distcluster", ignore=ignored) / "simd"


def run(folder, **variables):
    """Return the program's result, and how often it found its code in the cache."""
    env = os.environ | {"NUMBA_CACHE_DIR": str(folder / "cache")} | variables
    line = [sys.executable, "-c", PROGRAM]
    done = subprocess.run(line, cwd=folder, env=env, text=True, capture_output=True)
    return done.stdout.split() or done.stderr


@pytest.mark.slow
def test_machine_code_is_reused_until_a_helper_in_another_file_changes(tmp_path, kernels):
    assert [run(tmp_path), run(tmp_path)] == [["7.0", "0"], ["7.0", "1"]]
    (code,) = tmp_path.rglob("*.nbc")
    outdated = code.read_bytes()
    helper = kernels / "__init__.py"
    helper.write_bytes(helper.read_bytes().replace(b"IRBuilder.fadd", b"IRBuilder.fmul"))
    assert run(tmp_path) == ["10.0", "0"]
    code.write_bytes(outdated)  # As when another process has written the index, but not the code.
    assert run(tmp_path) == ["10.0", "0"]


@pytest.mark.slow
def test_machine_code_for_another_cpu_is_never_loaded(tmp_path, kernels):
    assert [run(tmp_path), run(tmp_path, NUMBA_CPU_NAME="generic")] == [["7.0", "0"]] * 2
    ours, theirs = sorted(tmp_path.rglob("*.nbc"))
    ours.write_bytes(theirs.read_bytes())  # As when two nodes both take the first free number.
    assert [run(tmp_path), run(tmp_path)] == [["7.0", "0"], ["7.0", "1"]]


def test_disabling_the_compiler_is_refused_by_name(tmp_path, kernels):
    assert "ImportError: NUMBA_DISABLE_JIT is set" in run(tmp_path, NUMBA_DISABLE_JIT="1")
