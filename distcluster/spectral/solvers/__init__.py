"""Eigen-solvers, which see only an operator."""
