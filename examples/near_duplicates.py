"""Remove near-duplicates from a Parquet folder of embeddings, as SemDeDup does (Abbas, 2023).

    python examples/near_duplicates.py [FOLDER COLUMN OUT] [--similarity 0.95]

Rows are compared only within their cluster, so a pair that a border divides is missed. OUT gets the
rows that stay, with all their columns. Without a folder, it makes a synthetic one.
"""

import argparse
import tempfile
from pathlib import Path

import dask.dataframe as dd
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from sklearn.preprocessing import normalize

from distcluster import KMeans, read

ROWS_PER_CLUSTER = 200  # Comparing so many costs less than finding their cluster.
STRIP = 1024  # Rows that are compared at once, in case a cluster is large.


def synthetic(folder):
    """9,000 distinct vectors on 50 topics, and slightly altered copies of 1,000 of them."""
    rng = np.random.default_rng(0)
    X = rng.normal(size=(50, 64))[rng.integers(50, size=9000)] + rng.normal(size=(9000, 64))
    X = np.vstack([X, X[:1000] + rng.normal(scale=0.02, size=(1000, 64))]).astype(np.float32)
    vectors = pa.FixedSizeListArray.from_arrays(X.ravel(), 64)
    pq.write_to_dataset(pa.table({"id": np.arange(len(X)), "embedding": vectors}), folder)
    return folder


def without_repeats(rows, column, similarity):
    """Of whole clusters, the rows that are like no earlier row of their own."""
    keep = np.ones(len(rows), bool)
    for members in rows.groupby("cluster").indices.values():
        X = normalize(np.stack(rows[column].iloc[members]).astype(np.float32))
        for at in range(0, len(X), STRIP):
            alike = X[at : at + STRIP] @ X[: at + STRIP].T >= similarity
            keep[members[at : at + STRIP]] = ~np.tril(alike, at - 1).any(axis=1)
    return rows[keep].drop(columns="cluster")


def deduplicate(folder, column, out, similarity):
    table = dd.read_parquet(folder)
    model = KMeans(max(1, len(table) // ROWS_PER_CLUSTER), metric="cosine", random_state=0)
    model.fit(read(folder, columns=[column]))

    def labelled(rows):
        labels = model.predict(np.stack(rows[column])) if len(rows) else np.empty(0, np.int32)
        return rows.assign(cluster=labels)

    clusters = table.map_partitions(labelled, meta=labelled(table._meta)).shuffle("cluster")
    kept = clusters.map_partitions(without_repeats, column, similarity, meta=table._meta)
    kept.to_parquet(out, write_index=False, schema=pq.ParquetDataset(folder).schema)
    print(f"Rows: {len(table)}, kept in {out}: {len(dd.read_parquet(out))}")


parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
parser.add_argument("folder", nargs="?")
parser.add_argument("column", nargs="?", default="embedding")
parser.add_argument("out", nargs="?", default="distinct")
parser.add_argument("--similarity", type=float, default=0.95, help="the least cosine of a copy")
options = parser.parse_args()
if Path(options.out).exists():
    parser.error(f"{options.out} exists already")
with tempfile.TemporaryDirectory() as scratch:
    deduplicate(
        options.folder or synthetic(scratch), options.column, options.out, options.similarity
    )
