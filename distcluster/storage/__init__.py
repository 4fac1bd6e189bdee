"""Where rows live: in memory, or in checksummed Zarr arrays."""
