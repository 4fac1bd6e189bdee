"""Segment a photograph that comes with scikit-learn, by the colour and place of each pixel.

Writes segments.png, with the photograph beside its segments. Needs Pillow.
"""

import numpy as np
from PIL import Image
from sklearn.datasets import load_sample_image

from distcluster import SpectralClustering, read

photograph = load_sample_image("china.jpg")  # (height, width, colour)
places = np.moveaxis(np.indices(photograph.shape[:2]), 0, -1)
pixels = np.dstack([photograph / 255, 0.5 * places / places.max()])

model = SpectralClustering(6, affinity="landmarks", random_state=0)
segments = model.fit_predict(read(pixels, feature_dims=2))  # (height, width)

colours = np.array([photograph[segments == j].mean(axis=0) for j in range(6)]).astype(np.uint8)
Image.fromarray(np.hstack([photograph, colours[segments]])).save("segments.png")
print(f"Wrote segments.png: {segments.size:,} pixels in 6 segments")
for j, colour in enumerate(colours):
    print(f"  #{bytes(colour).hex()} covers {np.mean(segments == j):.0%}")
