import numpy as np
import pytest

from distcluster.io.spool import Spool, in_order, settle


@pytest.mark.parametrize("n", [1, 8192, 8193, 20_000, 16 * 8192 + 1])
def test_spooled_rows_get_the_blocks_that_their_shape_calls_for(tight, assert_rows, monkeypatch, n):
    monkeypatch.setattr("distcluster.storage.rows.MAX_BLOCK_ROWS", 8192)
    values, spool = np.arange(2 * n).reshape(n, 2), Spool(tight, "rows", (2,), np.int64)
    for piece in np.split(values, [0, 1, 5000, 19_000]):
        spool.append(piece)
    rows = settle(spool.finish(), tight)
    assert rows.in_memory == (n == 1)
    assert_rows(rows, values)


def test_only_a_few_pieces_are_read_ahead(runtime):
    taken = []
    results = in_order(abs, (taken.append(i) or -i for i in range(500)), runtime)
    for i, result in enumerate(results):
        assert result == i
        assert len(taken) <= i + 1 + runtime.threads
