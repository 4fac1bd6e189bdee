"""Draw the README's picture: `python docs/picture.py > docs/rings.svg`."""

import numpy as np

from distcluster import KMeans, SpectralClustering

COLORS = ["#4269d0", "#efb118", "#3ca951"]

rng = np.random.default_rng(0)
angle, radius = rng.uniform(0, 2 * np.pi, 1_000_000), rng.integers(1, 4, 1_000_000)
radius = radius + 0.1 * rng.standard_normal(len(radius))
X = np.column_stack([radius * np.cos(angle), radius * np.sin(angle)])

print('<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 640 310" width="640">')
for middle, model in [(160, KMeans(3)), (480, SpectralClustering(3))]:
    labels = model.set_params(random_state=0).fit_predict(X)[:2000]
    for cluster, color in enumerate(COLORS):
        shown = X[:2000][labels == cluster] * 41 + [middle, 142]
        dots = "".join(f"M{x:.0f} {y:.0f}h0" for x, y in shown)
        print(f'<path d="{dots}" stroke="{color}" stroke-width="3.5" stroke-linecap="round"/>')
    style = 'text-anchor="middle" font-family="sans-serif" font-size="15" fill="#888"'
    print(f'<text x="{middle}" y="302" {style}>{type(model).__name__}(3)</text>')
print("</svg>")
