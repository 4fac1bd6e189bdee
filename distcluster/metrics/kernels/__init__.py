"""Sums over one block. Nothing here knows Dask or Zarr."""
