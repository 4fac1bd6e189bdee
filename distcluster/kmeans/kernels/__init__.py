"""The nearest centres of one block. Nothing here knows Dask or Zarr."""
