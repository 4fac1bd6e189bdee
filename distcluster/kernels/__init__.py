"""In-memory mathematics on one block. Nothing here knows Dask or Zarr."""
