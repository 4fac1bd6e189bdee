"""Every case, in the order in which they run."""

from benchmarks.cases import choosing, dense, kmeans, mixture, out_of_core, spectral, startup

CASES = [
    case
    for module in (dense, kmeans, mixture, out_of_core, spectral, choosing, startup)
    for case in module.CASES
]
