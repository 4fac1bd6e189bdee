import numpy as np
import pytest
import scipy.io
import scipy.sparse as sp
from sklearn.datasets import dump_svmlight_file

from distcluster.engine.runtime import Runtime
from distcluster.io.source import open_dataset, read


@pytest.fixture
def matrix():
    rng = np.random.default_rng(2)
    return sp.csr_array(rng.integers(1, 9, (400, 30)) * (rng.random((400, 30)) < 0.3) / 4)


@pytest.mark.parametrize("zero_based", [False, True])
@pytest.mark.parametrize("limit", [None, "1MB"])
def test_libsvm(assert_rows, matrix, tmp_path, small_pieces, small_blocks, zero_based, limit):
    labels = np.arange(400) % 3 - 1
    dump_svmlight_file(matrix, labels, str(tmp_path / "train.txt"), zero_based=zero_based)
    for _ in ("parsed", "resumed"):
        with Runtime(tmp_path / "work", limit) as runtime:
            dataset = open_dataset(read(tmp_path / "train.txt", truth="label"), runtime)
            assert_rows(dataset.rows, matrix)
            assert [int(dataset.classes[i]) for i in dataset.truth.whole()] == labels.tolist()


@pytest.mark.usefixtures("small_blocks")
def test_mostly_filled_libsvm_rows_are_dense(assert_rows, tmp_path):
    values = np.arange(1.0, 6001).reshape(-1, 3)
    dump_svmlight_file(values, np.zeros(2000), str(tmp_path / "train"))
    for _ in ("parsed", "resumed"):
        with Runtime(tmp_path / "work", "1MB") as runtime:
            assert_rows(open_dataset(tmp_path / "train", runtime).rows, values)


def test_a_later_libsvm_file_lines_up_with_the_model(opened, text):
    names = opened(text("1 0:1 2:3\r1 1:2 3:1\r", "train")).feature_names
    assert opened(text("1 1:5 2:6\n", "test"), names).rows.whole().tolist() == [[0, 5, 6, 0]]
    with pytest.raises(ValueError, match="the model has 0 to 3"):
        opened(text("1 9:5\n", "test"), names)


def test_a_bad_libsvm_line_is_named(opened, text, small_pieces):
    with pytest.raises(ValueError, match="line 501 is not"):
        opened(text("1 1:2 3:4\n" * 500 + "1 1:x\n" + "1 1:2\n" * 9, "train"))


def test_matrix_market_as_features(opened, assert_rows, matrix, tmp_path):
    for values in (matrix, matrix.toarray()):
        scipy.io.mmwrite(tmp_path / "m.mtx", values)
        assert_rows(opened(tmp_path / "m.mtx").rows, values)
