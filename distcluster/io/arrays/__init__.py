"""Arrays and cubes: in memory, in Dask, and in files that are read in place."""
