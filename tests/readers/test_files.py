"""Which files a path stands for, and which are refused."""

import gzip
import io
import pickle
import tarfile
import uuid
import zipfile
from pathlib import Path

import boto3
import deltalake
import numpy as np
import pandas as pd
import pytest
import s3fs
import scipy.io
import scipy.sparse as sp
import zarr
from moto.server import ThreadedMotoServer
from zarr.core.sync import sync

FRAME = pd.DataFrame({"a": [1.5, 2.5, 3.5], "b": [4.0, 6, 5]})
CSV = FRAME.to_csv(index=False).encode()


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="module")
def endpoint():
    server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    yield f"http://127.0.0.1:{server.get_host_and_port()[1]}"
    server.stop()


@pytest.fixture
def bucket(endpoint, monkeypatch):
    """Its URL, and a way to write there that s3fs knows nothing of."""
    monkeypatch.delenv("AWS_PROFILE", raising=False)
    for name in ("ACCESS_KEY_ID", "SECRET_ACCESS_KEY"):
        monkeypatch.setenv(f"AWS_{name}", "dummy")
    monkeypatch.setenv("AWS_ENDPOINT_URL", endpoint)
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    s3fs.S3FileSystem.clear_instance_cache()
    client = boto3.Session().client("s3", region_name="us-east-1")
    client.create_bucket(Bucket=(name := uuid.uuid4().hex))
    yield f"s3://{name}", lambda key, body=CSV: client.put_object(Bucket=name, Key=key, Body=body)
    for filesystem in s3fs.S3FileSystem._cache.values():
        if filesystem.asynchronous and filesystem._s3:  # Zarr leaves its connections open.
            sync(filesystem._s3.close())
    s3fs.S3FileSystem.clear_instance_cache()


@pytest.fixture
def disk(tmp_path):
    def put(key, body=CSV):
        (tmp_path / key).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / key).write_bytes(body)

    return str(tmp_path), put


@pytest.fixture(params=["disk", "bucket"])
def place(request):
    return request.getfixturevalue(request.param)


@pytest.fixture
def files(opened):
    def files(root, *paths):
        found = opened([f"{root}/{path}" for path in paths]).description["files"]
        return [name.removeprefix(f"{root}/") for name in found]

    return files


@pytest.mark.parametrize("path", ["t", "t/", "t/*/*.csv", "t/**/*.csv", "t/**"])
def test_staging_and_hidden_folders_are_passed_over(place, files, path):
    root, put = place
    for folder in ("_day=1", "day=2", "_temporary", ".trash", "day=2/_temporary/0"):
        put(f"t/{folder}/part.csv")
    put("t/day=2/.part.csv")
    assert files(root, path) == ["t/_day=1/part.csv", "t/day=2/part.csv"]


def test_hidden_names_that_are_asked_for_are_read(place, files):
    root, put = place
    put(".cache/t/_new/_1.csv")
    assert files(root, ".cache/*/_new/_*.csv") == [".cache/t/_new/_1.csv"]


def test_a_name_that_looks_like_a_pattern_is_taken_as_it_is(place, files):
    root, put = place
    for name in ("t[1].csv", "t1.csv", "f[1]/a.csv", "f1/b.csv"):
        put(name)
    assert files(root, "t[1].csv") == ["t[1].csv"]
    assert files(root, "f[1]") == files(root, "f[1]/*.csv") == ["f[1]/a.csv"]


def test_overlapping_patterns_read_a_file_once(place, files):
    root, put = place
    put("a1.csv")
    put("a2.csv")
    assert files(root, "*2.csv", "a*.csv") == ["a2.csv", "a1.csv"]


def test_a_folder_that_a_pattern_matches_is_noted(place, opened):
    root, put = place
    put("1.csv")
    put("2.csv/part.csv")
    assert "'2.csv'" in opened(f"{root}/*.csv").notes[0]


@pytest.mark.parametrize("path", ["t", "t/", "t/*", "t/**"])
def test_folder_markers_are_no_files(bucket, files, path):
    root, put = bucket
    for marker in ("t/", "t/old/", "t/old.csv/", "t/old_$folder$"):
        put(marker, b"")
    put("t/part-0", FRAME.to_parquet())
    assert files(root, path) == ["t/part-0"]


@pytest.mark.parametrize("path", ["t", "t/*.csv", "t/1.csv"])
def test_each_reading_sees_a_bucket_as_it_is_now(bucket, opened, path):
    root, put = bucket
    put("t/1.csv")
    assert opened(f"{root}/t").n_samples == 3
    put("t/1.csv", CSV + b"7,8\n")
    put("t/2.csv")
    assert opened(f"{root}/{path}").n_samples == (4 if path == "t/1.csv" else 7)


def test_an_array_that_was_added_to_a_group_in_a_bucket_is_seen(bucket, opened):
    root, put = bucket

    def add(name):
        zarr.open_group("g").create_array(name, data=np.eye(2))
        for path in filter(Path.is_file, Path("g").rglob("*")):
            put(str(path), path.read_bytes())

    add("A")
    assert opened(f"{root}/g").description["key"] == "A"
    add("B")
    with pytest.raises(ValueError, match="--key"):
        opened(f"{root}/g")


@pytest.mark.parametrize("path", ["t", "t/**/*.csv", "t/*/*.csv"])
def test_links_are_followed_to_each_file_once(disk, files, tmp_path, path):
    root, put = disk
    for name in ("t/b/1.csv", "elsewhere/2.csv", "unrelated.csv"):
        put(name)
    for link, target in {"a": "b", "c": "../elsewhere", "b/loop": "..", "up": ".."}.items():
        (tmp_path / "t" / link).symlink_to(target)
    (tmp_path / "t/b/0.csv").symlink_to("1.csv")
    (tmp_path / "t/b/3.csv").hardlink_to(tmp_path / "t/b/1.csv")
    assert files(root, path) == ["t/b/1.csv", "t/c/2.csv"]


def test_a_broken_link_is_an_error(disk, files, tmp_path):
    disk[1]("t/1.csv")
    (tmp_path / "t/2.csv").symlink_to("gone.csv")
    with pytest.raises(FileNotFoundError, match=r"2\.csv"):
        files(tmp_path, "t")


@pytest.mark.parametrize("path", ["lake/t", "lake", "lake/t/data/b=4", "lake/*/*/*/*.parquet"])
@pytest.mark.parametrize(
    ("name", "mark"),
    [
        ("Delta", "_delta_log/0.json"),
        ("Hudi", ".hoodie/x"),
        ("Iceberg", "metadata/1.metadata.json"),
    ],
)
def test_a_table_with_a_log_is_refused_by_name(place, opened, path, name, mark):
    root, put = place
    put("lake/t/data/b=4/part.parquet", FRAME.to_parquet())
    put("lake/t/metadata/about.json", b"{}")
    assert opened(f"{root}/{path}").n_samples == 3
    put(f"lake/t/{mark}", b"{}")
    with pytest.raises((ValueError, OSError), match=f"{name} table"):
        opened(f"{root}/{path}")


def test_the_ways_out_for_a_delta_table(opened):
    deltalake.write_deltalake("t", FRAME)
    (table := deltalake.DeltaTable("t")).delete("b > 5")
    for source, options in (("t", {"format": "parquet"}), (table.file_uris(), {})):
        with pytest.raises(ValueError, match="Delta"):
            opened(source, **options)
    assert opened(table.file_uris(), format="parquet").n_samples == 2


@pytest.mark.parametrize(("prefix", "suffix"), [("", ""), ("GSM1_", ".gz")])
def test_a_10x_matrix_has_cells_for_rows(disk, opened, prefix, suffix):
    scipy.io.mmwrite(matrix := io.BytesIO(), sp.coo_array(np.ones((2, 3))))
    pack = gzip.compress if suffix else bytes
    disk[1](path := f"t/{prefix}matrix.mtx{suffix}", pack(matrix.getvalue()))
    assert opened(path).n_samples == 2
    disk[1](f"t/{prefix}barcodes.tsv{suffix}", pack(b"A\nC\nG\n"))
    for source in ("t", path):
        with pytest.raises(ValueError, match=r"no features\.tsv"):
            opened(source)
    disk[1](f"t/{prefix}genes.tsv{suffix}", pack(b"1\tCD4\n2\tNA\n"))
    for source in ("t", path):
        assert (opened(source).n_samples, opened(source).feature_names) == (3, ["CD4", "NA"])
    assert opened(path, format="mtx").n_samples == 2


@pytest.mark.parametrize("named", [True, False])
@pytest.mark.parametrize(
    ("name", "write", "what"),
    [
        ("t.json", FRAME.to_json, "JSON"),
        ("t.orc", FRAME.to_orc, "ORC"),
        ("t.pkl", lambda path: path.write_bytes(pickle.dumps(FRAME)), "pickle"),
        ("t.mat", lambda path: scipy.io.savemat(path, {"X": FRAME}, appendmat=False), "MATLAB"),
        ("t.arff", lambda path: path.write_text("% Sizes\n@RELATION t\n@data\n1,2\n"), "ARFF"),
    ],
)
def test_other_formats_are_refused_by_name(opened, tmp_path, named, name, write, what):
    write(path := tmp_path / (name if named else "t.dat"))
    with pytest.raises(ValueError, match=f"{what}.*does not read"):
        opened(path)


def test_only_an_archive_of_one_file_is_read(opened, disk):
    with zipfile.ZipFile("t.zip", "w") as archive:
        archive.writestr("__MACOSX/._1.csv", b"\0")
        archive.writestr("1.csv", CSV)
    assert opened("t.zip").n_samples == 3
    with zipfile.ZipFile("t.zip", "a") as archive:
        archive.writestr("2.csv", CSV)
    assert opened("zip://2.csv::t.zip").n_samples == 3
    with tarfile.open("t.tar.gz", "w:gz") as archive:
        archive.add("t.zip")
    with zarr.storage.ZipStore("t.zarr.zip", mode="w") as store:
        zarr.create_array(store, data=np.eye(2))
    for name, what in {"t.zip": "2 files", "t.tar.gz": "Unpack", "t.zarr.zip": "Unzip"}.items():
        with pytest.raises(ValueError, match=what):
            opened(name)
