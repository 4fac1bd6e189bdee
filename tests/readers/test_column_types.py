import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from numpy.testing import assert_array_equal

from distcluster.engine.runtime import Runtime
from distcluster.io.source import open_dataset


@pytest.mark.parametrize(
    "kinds", ["f2 f2", "f4 f4", "f8 f8", "u1 u1", "i8 i8", "? ?", "f4 f8", "i2 f4", "? i4"]
)
@pytest.mark.parametrize("nulls", [False, True])
def test_parquet_columns_of_any_types_become_their_rows(tmp_path, kinds, nulls):
    rng = np.random.default_rng(0)
    columns = [rng.integers(0, 5, 300).astype(kind) for kind in kinds.split()]
    absent = (rng.random((2, 300)) < 0.1) & nulls
    arrays = [pa.array(x, mask=mask) for x, mask in zip(columns, absent, strict=True)]
    pq.write_table(pa.table(arrays, ["a", "b"]), path := tmp_path / "x.parquet", row_group_size=70)
    with Runtime() as runtime:
        rows = open_dataset(path, runtime).rows.whole()
    assert rows.flags.c_contiguous
    assert_array_equal(rows, np.where(absent, np.nan, np.array(columns, float)).T)
