"""Draw a sample that is balanced across topics from a Parquet folder of embeddings.

    python examples/balanced_sample.py [FOLDER COLUMN OUT] [--rows 1000] [--topics 20]

k-means gives a common topic many centres, so equal shares of those would follow the data again.
Merging the centres, as if each were one row, leaves about one group to a topic (Vo et al., 2024).
OUT gets about so many rows, with all their columns. Without a folder, it makes a synthetic one.
"""

import argparse
import tempfile
from pathlib import Path

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
from scipy.optimize import brentq

from distcluster import KMeans, read

CENTERS_PER_TOPIC = 20  # So that a topic with a hundredth of the rows still gets some.


def synthetic(folder):
    """20 topics, of which the largest has 50 times the rows of the smallest."""
    rng = np.random.default_rng(0)
    subject = rng.permutation(np.arange(20).repeat(np.geomspace(100, 5000, 20).astype(int)))
    X = rng.normal(size=(20, 64))[subject] + 0.5 * rng.normal(size=(len(subject), 64))
    vectors = pa.FixedSizeListArray.from_arrays(X.astype(np.float32).ravel(), 64)
    pq.write_to_dataset(pa.table({"subject": subject, "embedding": vectors}), folder)
    return folder


def chances(sizes, rows):
    """Each topic gives the same number of rows, or all that it has."""
    most = brentq(lambda x: np.minimum(sizes, x).sum() - min(rows, sizes.sum()), 0, sizes.max())
    return most / np.maximum(sizes, most)


def balance(folder, column, out, rows, topics):
    table = dd.read_parquet(folder)
    k = min(CENTERS_PER_TOPIC * topics, len(table))
    fine = KMeans(k, metric="cosine", random_state=0).fit(read(folder, columns=[column]))
    topic_of = KMeans(topics, metric="cosine", random_state=0).fit_predict(fine.cluster_centers_)
    sizes = np.bincount(topic_of, da.bincount(fine.labels_, minlength=k).compute())
    chance = chances(sizes, rows)

    def drawn(part, partition_info=None):
        topic = topic_of[fine.predict(np.stack(part[column])) if len(part) else []]
        rng = np.random.default_rng(partition_info["number"] if len(part) else 0)
        return part.assign(topic=topic)[rng.random(len(part)) < chance[topic]]

    sample = table.map_partitions(drawn, meta=drawn(table._meta))
    schema = pq.ParquetDataset(folder).schema.append(pa.field("topic", pa.int32()))
    sample.to_parquet(out, write_index=False, schema=schema)
    counts = pd.read_parquet(out, columns=["topic"]).value_counts()
    print(f"Largest topic over smallest in the input: {sizes.max() / sizes.min():.1f}")
    print(f"And among the {counts.sum()} rows in {out}: {counts.max() / counts.min():.1f}")


parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
parser.add_argument("folder", nargs="?")
parser.add_argument("column", nargs="?", default="embedding")
parser.add_argument("out", nargs="?", default="balanced")
parser.add_argument("--rows", type=int, default=1000)
parser.add_argument("--topics", type=int, default=20)
options = parser.parse_args()
if Path(options.out).exists():
    parser.error(f"{options.out} exists already")
with tempfile.TemporaryDirectory() as scratch:
    folder = options.folder or synthetic(scratch)
    balance(folder, options.column, options.out, options.rows, options.topics)
