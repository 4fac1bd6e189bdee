"""Matrices of cells by genes."""
