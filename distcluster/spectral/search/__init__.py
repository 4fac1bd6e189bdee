"""Nearest neighbours, out of core."""
