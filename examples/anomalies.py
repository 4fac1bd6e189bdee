"""Find anomalies in a table with holes. The sensor readings are synthetic."""

import numpy as np
import pandas as pd

from distcluster import GaussianMixture

rng = np.random.default_rng(0)
COLUMNS, SPREADS = ["celsius", "bar", "revolutions", "amperes"], [2, 0.1, 40, 0.5]
MODES = np.array([[20, 1.0, 0, 1], [60, 4.0, 1500, 12], [85, 6.5, 3000, 25]])


def readings(means):
    """Each sensor misses a tenth of the time."""
    table = pd.DataFrame(rng.normal(means, SPREADS), columns=COLUMNS)
    return table.mask(rng.random(table.shape) < 0.1)


# The history has faults of its own, which the noise takes, so that they bend no component.
history = readings(MODES[rng.integers(3, size=200_000)])
history.iloc[:200] = rng.uniform(0, [100, 8, 3500, 30], (200, 4))
model = GaussianMixture(3, missing="marginalize", noise=True, random_state=0).fit(history)

# Each value of a faulty reading is ordinary. Only their combination, hot while at rest, is not.
today = readings(np.vstack([[[85, 6.5, 0, 1]] * 20, MODES[rng.integers(3, size=9980)]]))
alarms = model.predict_proba(today)[:, -1] > 0.5

print(f"{len(today):,} synthetic readings, {today.isna().any(axis=1).mean():.0%} with holes")
print(f"Faults caught: {alarms[:20].sum()} of 20")
print(f"False alarms: {alarms[20:].sum()}")
gapped = today[today["celsius"].isna()].tail(1)
print(f"A reading without a temperature probably had {model.impute(gapped)[0, 0]:.0f} °C")
