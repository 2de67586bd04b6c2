"""Compare a map with where people looked: VQA-HAT's attention maps and VQA-X's masks."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike
from PIL import Image

from ..errors import InputError
from .maps import Grid, as_heads

SIDE = 14


def to_common_grid(value: ArrayLike) -> Grid:
    """Average the heads and resize to 14 x 14, bilinearly with antialiasing."""
    grid = as_heads(value).mean(axis=0)
    if grid.shape == (SIDE, SIDE):
        return grid
    scale = grid.max() or 1.0  # Pillow resizes in float32, whose range is narrower
    resized = Image.fromarray((grid / scale).astype(np.float32)).resize((SIDE, SIDE), Image.Resampling.BILINEAR)
    return np.asarray(resized, dtype=np.float64) * scale


def rank_correlation(
    prediction: ArrayLike, human_maps: Sequence[ArrayLike], rng: np.random.Generator | None = None
) -> float:
    """Spearman's correlation with each human map, averaged.

    Ties share their mean rank, and a constant map, which ranks nothing, scores 0. With `rng`, ties are
    broken at random, as in the published figures.
    """
    from scipy.stats import rankdata  # slow to import, and few callers need it

    cells = np.stack([to_common_grid(grid).ravel() for grid in (prediction, *human_maps)])
    if rng is None:
        ranks = rankdata(cells, axis=1)
    else:
        ranks = np.lexsort((rng.random(cells.shape), cells)).argsort(axis=1).astype(float)
    ranks -= ranks.mean(axis=1, keepdims=True)
    ranks /= np.maximum(np.linalg.norm(ranks, axis=1, keepdims=True), 1e-12)
    return float(np.mean(ranks[1:] @ ranks[0]))


def earth_movers_distance(prediction: ArrayLike, mask: ArrayLike) -> float:
    """The least work, in cells of the 14 x 14 grid, that turns the map into the mask. A zero map is uniform."""
    import ot  # slow to import, and few callers need it

    source, target = to_common_grid(prediction).ravel(), to_common_grid(mask).ravel()
    if not target.any():
        raise InputError("the mask is empty")
    source = source if source.any() else np.ones_like(source)
    y, x = np.divmod(np.arange(SIDE * SIDE), SIDE)
    return float(ot.emd2(source / source.sum(), target / target.sum(), np.hypot(x - x[:, None], y - y[:, None])))
