"""Products with tiles against NumPy's, on shapes that leave strips and vectors part empty."""

import itertools

import numpy as np

from distcluster.spectral.kernels.products import Products
from distcluster.spectral.matrices.tiles import tile_grid


def test_tiles_add_up_to_both_products():
    rng = np.random.default_rng(0)
    for _ in range(30):
        t, count, m = rng.choice([16, 48, 80, 272]), rng.integers(1, 4), rng.integers(1, 50)
        size = t * count
        A, once = rng.random((size, size), np.float32), rng.random((count, count)) < 0.3
        left, right = (rng.normal(size=(rng.integers(1, size + 1), m)) for _ in range(2))
        products = Products(left, right, size, t)
        for i, j in itertools.product(range(count), repeat=2):
            products.add(A[i * t :, j * t :][:t, :t], i * t, j * t, not once[i, j])
        top, bottom = products.sums()
        twice = A * np.kron(~once, np.ones((t, t)))
        np.testing.assert_allclose(top, A[:, : len(right)] @ right, atol=1e-4)
        np.testing.assert_allclose(bottom, twice[: len(left)].T @ left, atol=1e-4)


def test_tiles_are_whole_vectors_and_pad_little():
    for n in np.geomspace(2, 10**7, 300).astype(int).tolist():
        grid = tile_grid(n)
        assert grid.step % 32 == 16
        assert 4 * grid.step**2 <= 2**24
        assert len(grid) * grid.step < n + 32 * (len(grid) + 1)
