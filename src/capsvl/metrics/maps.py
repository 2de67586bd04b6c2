"""From a map of cells to boxes and a point in the photo's pixels."""

from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.sparse import csr_array
from scipy.sparse.csgraph import connected_components

from ..errors import InputError

Grid = NDArray[np.float64]
Point = tuple[float, float]

MAX_SIDE = 8192
TIE = 1e-12  # pixels this close to the peak differ from it by rounding alone


class Located(NamedTuple):
    """What a map picks out. The point is the centre of a pixel."""

    boxes: list[list[int]]
    point: Point


def as_heads(value: Any) -> Grid:
    """Check a map, and return it as `(heads, rows, columns)`."""
    if hasattr(value, "detach"):
        value = value.detach().cpu().double().numpy()
    try:
        heads = np.asarray(value, dtype=np.float64)
    except (TypeError, ValueError) as error:
        raise InputError("the map is ragged, or holds something other than numbers") from error
    if heads.ndim not in (2, 3) or heads.size == 0:
        raise InputError(f"the map has shape {heads.shape}, not rows x columns or heads x rows x columns")
    if max(heads.shape) > MAX_SIDE:
        raise InputError(f"the map has shape {heads.shape}; a side may have {MAX_SIDE} cells at most")
    if not np.isfinite(heads).all():
        raise InputError("the map holds NaN or infinite values")
    if heads.min() < 0:
        raise InputError("the map holds negative values")
    return heads if heads.ndim == 3 else heads[None]


@lru_cache(maxsize=512)
def _cubic_weights(cells: int, pixels: int) -> Grid:
    """The `(pixels, cells)` Catmull-Rom matrix, mirrored about the outermost cells."""
    position = (np.arange(pixels) + 0.5) * cells / pixels - 0.5
    first = np.floor(position).astype(int)
    t = position - first
    taps = (-(t**3) + 2 * t**2 - t, 3 * t**3 - 5 * t**2 + 2, -3 * t**3 + 4 * t**2 + t, t**3 - t**2)
    mirrored = np.pad(np.arange(cells), 2, mode="reflect")
    weights = np.zeros((pixels, cells))
    for offset, tap in enumerate(taps, start=1):
        weights[np.arange(pixels), mirrored[first + offset]] += tap / 2
    return weights


def enlarge(grid: Grid, width: int, height: int) -> Grid:
    """Interpolate to `(height, width)`. The result can overshoot the grid's range."""
    rows, columns = grid.shape
    return _cubic_weights(rows, height) @ (grid @ _cubic_weights(columns, width).T)


def locate(grid: Grid, width: int, height: int) -> Located:
    """Box each region that reaches half of the enlarged map's peak, and find that peak.

    The definition clamps and rescales every pixel. Moving the thresholds instead keeps the same pixels.
    """
    low, high = grid.min(), grid.max()
    centre = ((width - 1) // 2 + 0.5, (height - 1) // 2 + 0.5)
    if low == high:
        return Located([[0, 0, width, height]] if high > 0 else [], centre)
    pixels = enlarge(grid, width, height)
    row_peaks = pixels.max(axis=1)
    peak = min(row_peaks.max(), high)
    if peak <= low:  # a photo smaller than its map can miss every raised cell
        return Located([[0, 0, width, height]] if low > 0 else [], centre)

    peak_rows = np.flatnonzero(row_peaks >= peak * (1 - TIE))
    ys, xs = np.divmod(np.flatnonzero(pixels[peak_rows] >= peak * (1 - TIE)), width)
    ys = peak_rows[ys]
    nearest = np.argmin((xs - xs.sum() / len(xs)) ** 2 + (ys - ys.sum() / len(ys)) ** 2)
    point = (float(xs[nearest]) + 0.5, float(ys[nearest]) + 0.5)
    return Located([[0, 0, width, height]] if low >= peak / 2 else region_boxes(pixels >= peak / 2), point)


def region_boxes(mask: NDArray[np.bool_]) -> list[list[int]]:
    """Box the 8-connected regions of a mask that is not empty, in reading order.

    Joining horizontal runs touches a few hundred items where labelling pixels touches them all.
    """
    height, stride = mask.shape[0], mask.shape[1] + 1
    flat = np.zeros(height * stride + 1, dtype=bool)
    flat[1:].reshape(height, stride)[:, :-1] = mask
    edges = np.flatnonzero(flat[1:] != flat[:-1])
    starts, stops = edges[::2], edges[1::2]

    # Each run touches a consecutive range of the next row's runs.
    first = np.searchsorted(stops, starts + stride)
    touched = np.searchsorted(starts, stops + stride, side="right") - first
    offsets = np.concatenate([[0], touched.cumsum()])
    neighbours = np.arange(offsets[-1]) + np.repeat(first - offsets[:-1], touched)
    graph = csr_array((np.ones(len(neighbours)), neighbours, offsets), shape=(len(starts), len(starts)))
    _, region = connected_components(graph, directed=False)

    order = np.argsort(region, kind="stable")
    heads = np.searchsorted(region[order], np.arange(region.max() + 1))
    y, x1 = np.divmod(starts[order], stride)
    x2 = stops[order] - y * stride
    sides = np.minimum.reduceat(x1, heads), y[heads], np.maximum.reduceat(x2, heads), np.maximum.reduceat(y, heads) + 1
    return np.array(sides).T.tolist()


def detect_boxes(grid: ArrayLike, width: int, height: int) -> list[list[int]]:
    """The boxes `[x1, y1, x2, y2]` that a map picks out in a photo of this size. Heads are averaged."""
    return locate(as_heads(grid).mean(axis=0), width, height).boxes


def centre_map() -> Grid:
    """The baseline that bets on the photographer: a centred Gaussian, with a sigma of 0.35 of each side."""
    profile = np.exp(-0.5 * (((np.arange(15) + 0.5) / 15 - 0.5) / 0.35) ** 2)
    return np.outer(profile, profile)
