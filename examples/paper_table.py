"""Table 2 of Boutsidis, Gittens and Kambadur (ICML 2015): NMI against the power p.

FOLDER holds satimage.npz, segment.npz, vehicle.npz and vowel.npz, each with the rows `X`, as scaled
in the LIBSVM collection, and the classes `y`.
"""

import argparse
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from sklearn.metrics import normalized_mutual_info_score as nmi

from distcluster import SpectralClustering

# The paper's own figures, for exact eigenvectors and for p = 2.
PUBLISHED = {
    "satimage": (0.5905, 0.5713),
    "segment": (0.7007, 0.2240),
    "vehicle": (0.1655, 0.2191),
    "vowel": (0.4304, 0.3829),
}

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("folder", type=Path, metavar="FOLDER")
parser.add_argument("--powers", type=int, nargs="+", default=[0, 1, 2, 5, 10], metavar="P")
parser.add_argument("--seeds", type=int, default=3, help="how many random starts to average")
arguments = parser.parse_args()


def mean_nmi(X, y, **options):
    model = SpectralClustering(len(np.unique(y)), affinity="rbf", embedding="plain", **options)
    seeds = range(arguments.seeds)
    return np.mean([nmi(y, model.set_params(random_state=s).fit_predict(X)) for s in seeds])


columns = [*(f"p={p}" for p in arguments.powers), "exact", "paper:p=2", "paper:exact"]
print(" " * 8, *(f"{column:>6}" for column in columns), sep="  ")
for name, (paper_exact, paper_at_2) in PUBLISHED.items():
    # With one work_dir, all the fits share one stored affinity.
    with np.load(arguments.folder / f"{name}.npz") as data, TemporaryDirectory() as work:
        X, y = data["X"], data["y"]
        scores = [
            mean_nmi(X, y, work_dir=work, eigen_solver="power", n_power_iter=p)
            for p in arguments.powers
        ]
        scores += [mean_nmi(X, y, work_dir=work, eigen_tol=1e-3), paper_at_2, paper_exact]
    cells = (f"{score:{len(column)}.4f}" for score, column in zip(scores, columns, strict=True))
    print(f"{name:8}", *cells, sep="  ")
