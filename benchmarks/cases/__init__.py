"""Every case, in the order in which they run."""

from importlib import import_module

MODULES = (
    *("dense", "kmeans", "mixture", "out_of_core", "spectral", "choosing", "communities"),
    *("startup", "fits", "options", "embeddings", "untidy", "judging", "methods", "interfaces"),
    "spark",
)
SWEEP = (
    *("lloyd/*", "kmeans/*", "em-*", "small/*", "fit-*", "options/*", "scores/*", "methods/*"),
    *("files/*", "cluster/*", "command/*"),
)
"""Every public call, beside what a user would otherwise run."""
CASES = [case for name in MODULES for case in import_module(f"{__name__}.{name}").CASES]
