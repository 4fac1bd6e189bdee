"""Spectral clustering and embedding."""
