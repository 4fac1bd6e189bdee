"""Fit k-means, on the scheduler whose address is given or else on threads, and count our objects.

This is a program of its own, since a test's process also holds the scheduler's copies of tasks and
what other tests have left.
"""

import contextlib
import gc
import json
import sys

import numpy as np
from distributed import Client

from distcluster import KMeans
from distcluster.engine.runtime import Runtime

if __name__ == "__main__":
    X, censuses, run = np.random.default_rng(0).normal(size=(9000, 6)), {}, Runtime.run
    model = KMeans(30, init="random", n_init=1, max_iter=50, tol=0, random_state=0)
    model.fit(X)  # Loading a kernel makes objects too.

    def counted(runtime, name, *arguments, **options):
        if name in ("iteration 10", "iteration 50"):
            gc.collect()
            kinds = map(type, gc.get_objects())
            ours = [x.__name__ for x in kinds if str(x.__module__).startswith("distcluster")]
            censuses[name] = ours
        return run(runtime, name, *arguments, **options)

    Runtime.run = counted
    with Client(sys.argv[1]) if sys.argv[1:] else contextlib.nullcontext():
        model.fit(X)
    print(json.dumps(censuses))
