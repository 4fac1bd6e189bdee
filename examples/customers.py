"""Segment a table with categories, weights and holes, and see what is in each segment.

The customers are synthetic.
"""

import numpy as np
import pandas as pd

from distcluster import KMeans, describe, read

rng = np.random.default_rng(0)
kind = rng.integers(3, size=20_000)
customers = pd.DataFrame(
    {
        "customer_id": rng.permutation(20_000),
        "age": rng.normal(np.take([24, 41, 67], kind), 4).round(),
        "spend": rng.normal(np.take([300, 1900, 800], kind), 150),
        "plan": np.take(["basic", "family", "senior"], kind),
        "accounts": rng.integers(1, 4, size=20_000),
    }
)
customers.loc[::50, "age"] = np.nan

table = read(customers, id_column="customer_id", categories="plan", weight_column="accounts")
model = KMeans(3, standardize=True, missing="impute", random_state=0).fit(table)
segments = describe(table, model.labels_)
print(segments["mean"].round(2))
model.report(table).save("customers.html", overwrite=True)
