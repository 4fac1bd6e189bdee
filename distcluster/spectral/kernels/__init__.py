"""Affinities and products on one block. Nothing here knows Dask or Zarr."""
