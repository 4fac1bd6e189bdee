import shutil
import subprocess
import sys
from pathlib import Path

import distcluster

PROGRAM = """
import numpy as np
from distcluster.kernels.graph import chebyshev_step

product, residuals, zeros = np.full((1, 8), 5.0), np.full((1, 8), 2.0), np.zeros((1, 8))
chebyshev_step(product, zeros, zeros, residuals, 0.0, np.ones((2, 8)))
print(product[0, 0], sum(chebyshev_step.stats.cache_hits.values()))
"""


def test_machine_code_is_reused_until_a_helper_in_another_file_changes(tmp_path):
    package = tmp_path / "distcluster"
    source = Path(distcluster.__file__).parent
    shutil.copytree(source, package, ignore=shutil.ignore_patterns("__pycache__"))

    def run():
        line = [sys.executable, "-c", PROGRAM]
        return subprocess.check_output(line, cwd=tmp_path, text=True).split()

    assert [run(), run()] == [["7.0", "0"], ["7.0", "1"]]
    helper = package / "kernels" / "simd.py"
    helper.write_bytes(helper.read_bytes().replace(b"IRBuilder.fadd", b"IRBuilder.fmul"))
    assert run() == ["10.0", "0"]
