"""Map land classes in a synthetic satellite scene, a chunked xarray cube with a cloud in it.

Needs `distcluster[cubes]`.
"""

import numpy as np
import xarray as xr

from distcluster import GaussianMixture, read

BANDS = ["green", "red", "infrared"]
SPECTRA = np.array(
    [[0.06, 0.04, 0.02], [0.08, 0.05, 0.45], [0.18, 0.22, 0.3]]
)  # Lake, forest, soil

rng, (y, x) = np.random.default_rng(0), np.indices((300, 400))
cover = np.where(np.hypot(y - 150, x - 120) < 70, 0, 1 + (x + 30 * np.sin(y / 25) > 260))
values = SPECTRA[cover] + rng.normal(scale=0.015, size=(*cover.shape, 3))
values[20:60, 200:330] = np.nan
coordinates = {"y": 30 * y[:, 0], "x": 30 * x[0], "band": BANDS}
scene = xr.DataArray(values, coordinates, ("y", "x", "band")).chunk(y=100, x=100)

model = GaussianMixture(3, missing="skip", random_state=0)
classes = model.fit_predict(read(scene, feature_dims="band")).compute()  # A map, with y and x.

print(f"A synthetic scene of {classes.size:,} pixels, {(classes == -1).sum():,} under cloud")
for j, (_, red, infrared) in enumerate(model.means_):
    greenness = (infrared - red) / (infrared + red)
    print(f"  class {j}: {model.weights_[j]:.0%} of the clear pixels, NDVI {greenness:+.2f}")
