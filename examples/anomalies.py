"""Score anomalies by their density under a mixture. The sensor readings are synthetic."""

import numpy as np

from distcluster import GaussianMixture

rng = np.random.default_rng(0)
MODES = np.array([[20, 1.0, 0], [60, 4.0, 1500], [85, 6.5, 3000]])  # °C, bar, revolutions


def readings(n):
    return MODES[rng.integers(3, size=n)] + rng.normal(size=(n, 3)) * [2, 0.1, 40]


history = readings(200_000)
model = GaussianMixture(3, random_state=0).fit(history)
threshold = np.quantile(model.score_samples(history), 0.001)

# Each value of a faulty reading is ordinary. Only their combination, hot while at rest, is not.
today = readings(10_000)
today[:20] = [85, 1.0, 0] + rng.normal(size=(20, 3)) * [2, 0.1, 40]
alarms = model.score_samples(today) < threshold

print(f"{len(today):,} synthetic readings, with an alarm below a log density of {threshold:.1f}")
print(f"Faults caught: {alarms[:20].sum()} of 20")
print(f"False alarms: {alarms[20:].sum()}")
