"""The E-step on one block. Nothing here knows Dask or Zarr."""
