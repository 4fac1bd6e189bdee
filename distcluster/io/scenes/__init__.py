"""Rasters in, and maps of labels out."""
