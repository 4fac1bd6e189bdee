"""SuperKMeans, in a Python of its own, since it has no build for ours.

Run as a script, this is the other side: it loads the rows, warms up, and fits when it is told to.
"""

import os
import subprocess
import sys
from types import SimpleNamespace

import numpy as np

PYTHON = os.environ.get("SUPERKMEANS_PYTHON")


def superkmeans(hierarchical: bool | None = None, cosine: bool = False):
    """Neither loading its input nor scaling it to unit length is on the clock."""
    from benchmarks.case import Contender
    from benchmarks.contenders import unit_length
    from benchmarks.inputs import first_rows

    def prepare(problem):
        X, folder = np.asarray(first_rows(problem, sys.maxsize), np.float32), problem.work_dir
        np.save(folder / "X.npy", unit_length(X) if cosine else X)
        line = [PYTHON, "-I", __file__, *map(str, (problem.k, problem.seed, hierarchical, cosine))]
        peer = subprocess.Popen(line, stdin=subprocess.PIPE, stdout=subprocess.PIPE, cwd=folder)
        _await(peer, b"ready\n")

        def call():
            peer.stdin.close()
            _await(peer, b"done\n")
            return SimpleNamespace(cluster_centers_=np.load(folder / "centers.npy"))

        return call

    name = "superkmeans" + {None: "", False: "-flat", True: "-hierarchical"}[hierarchical]
    needs = () if PYTHON else ("superkmeans",)
    return Contender(name, prepare, needs=needs, warm_ups=(), one_process=False)


def _await(peer: subprocess.Popen, word: bytes) -> None:
    if word not in peer.stdout:  # It prints warnings there too.
        raise RuntimeError(f"SuperKMeans ended with status {peer.wait()}")


def _serve(k: str, seed: str, hierarchical: str, cosine: str) -> None:
    from superkmeans import SuperKMeans

    mode = {"None": None, "True": True, "False": False}[hierarchical]

    def fit(X: np.ndarray, k: int) -> np.ndarray:
        model = SuperKMeans(k, X.shape[1], mode, seed=int(seed), angular=cosine == "True")
        model.assign_training_points(X, centers := model.train(X))
        return centers

    X = np.load("X.npy")
    fit(X[:20_000], min(int(k), 256))
    print("ready", flush=True)
    sys.stdin.read()
    np.save("centers.npy", fit(X, int(k)))
    print("done", flush=True)


if __name__ == "__main__":
    _serve(*sys.argv[1:])
