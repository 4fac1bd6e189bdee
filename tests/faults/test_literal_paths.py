"""A path that we write to means itself, on a disk and in an object store."""

import io
import os
import uuid

import fsspec
import numpy as np
import pandas as pd
import pytest
import xarray as xr

from distcluster import KMeans, cli, load
from distcluster.storage.store import Store


@pytest.fixture(scope="module")
def s3(tmp_path_factory):
    """A private server, with made-up credentials."""
    import s3fs
    from moto.server import ThreadedMotoServer

    (server := ThreadedMotoServer("127.0.0.1", 0, verbose=False)).start()
    absent = str(tmp_path_factory.mktemp("aws") / "absent")
    with pytest.MonkeyPatch.context() as patch:
        for name in [x for x in os.environ if x.startswith("AWS_")]:
            patch.delenv(name)
        for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"):
            patch.setenv(name, "dummy")
        for name in ("AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE"):
            patch.setenv(name, absent)
        patch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{server.get_host_and_port()[1]}")
        patch.setenv("AWS_EC2_METADATA_DISABLED", "true")
        patch.setenv("no_proxy", "127.0.0.1")
        s3fs.S3FileSystem.clear_instance_cache()
        (filesystem := fsspec.filesystem("s3", use_listings_cache=False)).mkdir("bucket")
        yield filesystem
        s3fs.S3FileSystem.clear_instance_cache()
    server.stop()


@pytest.fixture(params=["disk", "memory", "s3"])
def root(request, tmp_path):
    if request.param == "s3":
        request.getfixturevalue("s3")
    return tmp_path if request.param == "disk" else f"{request.param}://bucket/{uuid.uuid4().hex}"


def contents(store):
    return {name: store.get(name) for name in store.files()}


def test_saving_spares_what_the_name_would_match(root, blobs):
    X, name, sibling = blobs(n=30)[0], "[a]?*", Store(root) / "abc"
    KMeans(2).fit(X).save(sibling.url)
    before = contents(sibling)
    for k in (3, 4):
        KMeans(k).fit(X).save(f"{root}/{name}", overwrite=True)
    assert load(f"{root}/{name}").n_clusters == 4
    assert contents(sibling) == before
    assert Store(root).names() == sorted(["abc", name])


def test_the_command_takes_every_output_literally(root, blobs, tmp_path_factory):
    source, name = tmp_path_factory.mktemp("input") / "cube.zarr", "a[1]?*::b #%41"
    cube = xr.DataArray(blobs(n=60)[0].reshape(6, 10, 4), {"y": np.arange(6)}, ["y", "x", "band"])
    cube.rename("light").to_zarr(source, zarr_format=2)
    outputs = {"-o": ".zarr", "--work-dir": ".work", "--labels": ".parquet", "--report": ".html"}
    line = ["kmeans", str(source), "--feature-dims", "band", "--traceback"]
    line += [x for flag, suffix in outputs.items() for x in (flag, f"{root}/{name}{suffix}")]
    for more in ("-k 2", "-k 2", "-k 3 --overwrite"):
        assert cli.main([*line, *more.split()]) == 0
    assert all(Store(f"{root}/{name}{suffix}").exists() for suffix in outputs.values())
    assert Store(f"{root}/{name}.zarr").names() == ["labels", "map", "model", "report", "zarr.json"]
    assert len(set(load(f"{root}/{name}.zarr").labels_.compute())) == 3


def test_folder_markers_are_no_files(s3, blobs):
    markers = [f"marked/{x}" for x in ("", "run/", "run/labels/", "work/claims/", "work/seed/")]
    for key in markers:
        s3.call_s3("put_object", Bucket="bucket", Key=key)
    for k in (2, 3):
        model = KMeans(k, work_dir="s3://bucket/marked/work").fit(blobs(n=30)[0])
        model.save("s3://bucket/marked/run", overwrite=k == 3)
    assert load("s3://bucket/marked/run").n_clusters == 3
    keys = s3.call_s3("list_objects_v2", Bucket="bucket", Prefix="marked/")["Contents"]
    assert set(markers) <= {entry["Key"] for entry in keys}


def test_a_folder_of_labels_spares_what_its_name_would_match(root, blobs, tmp_path):
    (other := Store(f"{root}/l1")).commit("part-000001.parquet", b"mine")
    folder, path = Store(f"{root}/l[1]"), str(tmp_path / "x.npy")
    line = ["kmeans", path, "-k", "3", "-o", f"{root}/run", "--labels", f"{folder.url}/", "-q"]
    for n, parts in [(5000, 2), (60, 1)]:
        np.save(path, blobs(n)[0])
        assert cli.main([*line, "--overwrite"]) == cli.main(line) == 0
        names = [f"part-{i:06}.parquet" for i in range(parts)]
        assert folder.names() == ["_SUCCESS", f"_distcluster-{parts}-parts", *names]
        table = pd.concat(pd.read_parquet(io.BytesIO(folder.get(x))) for x in names)
        np.testing.assert_array_equal(table.label, load(f"{root}/run").labels_)
    assert contents(other) == {"part-000001.parquet": b"mine"}
