"""Every case, in the order in which they run."""

from benchmarks.cases import dense, kmeans, mixture, out_of_core, spectral, startup

CASES = [
    case
    for module in (dense, kmeans, mixture, out_of_core, spectral, startup)
    for case in module.CASES
]
