"""Map the fields of Indian Pines, a scene of 145 × 145 pixels in 200 bands, and write a report.

Needs tensorly, which carries it. Scene and classes are by Baumgardner, Biehl and Landgrebe (2015).
For a GeoTIFF of your own: distcluster gmm scene.tif -k 16 -o run.zarr --labels map.tif
"""

from tensorly.datasets import load_indian_pines

from distcluster import GaussianMixture, read
from distcluster.metrics import normalized_mutual_info_score

pines = load_indian_pines()
scene, crops = read(pines.tensor, feature_dims=-1), pines.ticks[0]

model = GaussianMixture(16, covariance_type="lowrank", rank=4, random_state=0)
classes = model.fit_predict(scene)  # A map, in the scene's own shape.
model.report(scene).save("land_cover.html", overwrite=True)

score = normalized_mutual_info_score(crops.astype(int) - 1, classes)  # Unsurveyed pixels become -1.
print(f"NMI against the surveyed crops: {score:.2f}")
