"""`python -m distcluster` is the `distcluster` command."""

from distcluster.cli import main

if __name__ == "__main__":
    raise SystemExit(main())
