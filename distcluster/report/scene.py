"""A small picture of the labels of a scene."""

import base64
import io
import math
from functools import partial

import numpy as np

from distcluster.arrays import Array
from distcluster.engine.runtime import Runtime
from distcluster.io.dataset import Layout
from distcluster.io.scenes.maps import is_turned
from distcluster.report.charts import color
from distcluster.storage.rows import Rows, Span

LONGEST_SIDE = 800  # Pixels, which is about as wide as the page shows it.


def thumbnail(runtime: Runtime, layout: Layout, labels: Rows) -> Array | None:
    """Every so many labels of a map of two axes, with north up."""
    shape = [size for size in layout.shape if size > 1]
    if len(shape) != 2:
        return None
    stride = math.ceil(max(shape) / LONGEST_SIDE)
    kernel = partial(_every, stride, shape[1])
    found = runtime.run("map", kernel, labels.grid, labels, merge=list.__add__)
    picture = np.concatenate(found).reshape(-(-shape[0] // stride), -1).astype(np.int32)
    if len(layout.shape) > 2 or not layout.dims:
        return picture[:: -1 if layout.transform and layout.transform[4] > 0 else 1]
    picture, down = (picture.T, layout.dims[1]) if is_turned(layout) else (picture, layout.dims[0])
    placed = layout.crs or str(down).lower().startswith("lat")
    values = layout.coords[down].values if placed and down in layout.coords else [0, 0]
    return np.ascontiguousarray(picture[:: -1 if values[-1] > values[0] else 1])


def _every(stride: int, across: int, span: Span, labels: Array) -> list[Array]:
    lines, columns = np.divmod(np.arange(span.start, span.stop), across)
    return [labels[(lines % stride == 0) & (columns % stride == 0)]]


def as_image(picture: Array) -> str:
    """A PNG as a data URL, in the clusters' colours, and clear where there is no label."""
    from PIL import Image

    labels, places = np.unique(picture, return_inverse=True)
    colors = [[*bytes.fromhex(color(x)[1:]), 255 * (x >= 0)] for x in labels.tolist()]
    Image.fromarray(np.array(colors, np.uint8)[places]).save(file := io.BytesIO(), "png")
    return f"data:image/png;base64,{base64.b64encode(file.getvalue()).decode()}"
