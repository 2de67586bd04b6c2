"""From a word's score in each cell to a map that covers the object. Nothing here is learned.

Cells are on the last axis, in reading order. The constants were chosen on development photos.
"""

import math

import torch
from torch import Tensor, nn

HEAT_FALL = 2.5
AFFINITY_TEMPERATURE = 0.1
SPREAD_STEPS = 2
BLUR = 0.03  # of the grid's side
LEVEL = 0.4
LEVEL_FALL_WITH_AREA = 0.25
KEPT_STRENGTH = 0.55
THUMBNAIL = 4
COUNTED_DEPTHS = (1.0, 2.5, 4.0)
SUMMARY_SIZE = 10 + 2 * len(COUNTED_DEPTHS) + THUMBNAIL**2


def to_peak(values: Tensor) -> Tensor:
    return values / values.amax(-1, keepdim=True).clamp(min=1e-12)


def presence(scores: Tensor) -> Tensor:
    """The mean of the top tenth of the cells. Unlike attention, it cannot settle on one cell that has seen it all."""
    return scores.topk(math.ceil(scores.shape[-1] / 10), sorted=False).values.float().mean(-1)


def coarse(values: Tensor, grid: torch.Size) -> Tensor:
    """Means over blocks of 3 x 3 cells, two cells apart: a cheaper grid, for scoring every answer."""
    return nn.functional.avg_pool2d(values.unflatten(-1, grid), 3, 2, 1, count_include_pad=False).flatten(2)


def affinity(cells: Tensor) -> Tensor:
    """`(photos, cells, cells)`: row i weighs the cells by how much they look like cell i. Cells have unit variance."""
    return ((cells / (cells.shape[-1] * AFFINITY_TEMPERATURE)) @ cells.mT).softmax(-1)


def heat(scores: Tensor) -> Tensor:
    """1 at the best cell. It falls with a word's own range of scores, which grows as training goes on."""
    depth = scores.amax(-1, keepdim=True) - scores
    return (-HEAT_FALL * depth / (depth.mean(-1, keepdim=True) + 1e-6)).exp()


def without_floor(maps: Tensor) -> Tensor:
    return to_peak(maps - maps.amin(-1, keepdim=True) + 1e-6)


def cover(maps: Tensor) -> Tensor:
    """The chance that a cell is on the word's object. Flat across the object, so that words can add up on it."""
    return ((maps - LEVEL) * 10).sigmoid() * (0.8 + 0.2 * maps)


def reading_weights(maps: Tensor) -> Tensor:
    sharp = maps.clamp(min=1e-3).square().square()
    return sharp / sharp.sum(-1, keepdim=True)


def cell_centres(cells: int, like: Tensor) -> Tensor:
    return (torch.arange(cells, device=like.device) + 0.5) / cells


def blur(maps: Tensor, grid: torch.Size, sigma: float) -> Tensor:
    rows, columns = (
        ((cell_centres(n, maps)[:, None] - cell_centres(n, maps)).square() / (-2 * sigma**2)).softmax(1) for n in grid
    )
    return (rows @ maps.unflatten(-1, grid) @ columns.T).flatten(-2)


def _widen(maps: Tensor, grid: torch.Size) -> Tensor:
    """The largest value among each cell and its eight neighbours."""
    padded = nn.functional.pad(maps.unflatten(-1, grid), (1, 1, 1, 1), value=-math.inf)
    rows = padded[..., :-2, :].maximum(padded[..., 1:-1, :]).maximum(padded[..., 2:, :])
    return rows[..., :-2].maximum(rows[..., 1:-1]).maximum(rows[..., 2:]).flatten(-2)


def summarise(scores: Tensor, maps: Tensor, weights: Tensor, grid: torch.Size) -> Tensor:
    """How strong a word's evidence is, where it lies, how far it spreads and how many peaks it has."""
    y, x = (axis.flatten() * 4 - 2 for axis in torch.meshgrid([cell_centres(n, maps) for n in grid], indexing="ij"))
    mean_x, mean_y, square_x, square_y = (weights @ torch.stack([x, y, x * x, y * y], dim=1)).unbind(-1)
    spreads = [(square - mean**2).clamp(min=0).sqrt() * 3 for square, mean in ((square_x, mean_x), (square_y, mean_y))]
    best, smooth = scores.amax(-1), blur(scores, grid, BLUR)
    is_peak = smooth >= _widen(smooth, grid)
    depth = smooth.amax(-1, keepdim=True) - smooth
    shallow = [depth < limit for limit in COUNTED_DEPTHS]
    counts = [(cells & is_peak).sum(-1).log() for cells in shallow] + [
        cells.float().mean(-1).sqrt() * 3 for cells in shallow
    ]
    strengths = [presence(scores), best, scores.mean(-1), (weights * scores).sum(-1), smooth.amax(-1)]
    numbers = [*(s / 3 for s in strengths), 2 * mean_x, 2 * mean_y, *spreads, maps.mean(-1) * 3, *counts]
    thumbnail = nn.functional.adaptive_avg_pool2d(weights.unflatten(-1, grid), THUMBNAIL).flatten(-2)
    return torch.cat([torch.stack(numbers, dim=-1), (thumbnail * weights.shape[-1]).sqrt() / 2], dim=-1)


def _label_regions(mask: Tensor, grid: torch.Size) -> Tensor:
    """Number the regions of cells that share an edge, from 1. Cells outside the mask get 0."""
    mask = mask.unflatten(-1, grid)
    labels = mask * torch.arange(1, grid.numel() + 1, device=mask.device, dtype=torch.int32).view(grid)
    for _ in range(sum(grid)):
        p = nn.functional.pad(labels, (1, 1, 1, 1))
        beside = p[..., :-2, 1:-1].maximum(p[..., 2:, 1:-1]).maximum(p[..., 1:-1, :-2]).maximum(p[..., 1:-1, 2:])
        labels = labels.maximum(beside) * mask
    return labels.flatten(-2).long()


def outline(maps: Tensor, grid: torch.Size) -> Tensor:
    """Make half of the peak fall on the edges of the main regions, and damp the specks between them.

    Evidence overshoots a small object and misses the dull parts of a large one, so the level falls with the area.
    """
    with torch.autocast(maps.device.type, enabled=False):
        maps = to_peak(blur(maps, grid, BLUR))
    area = (maps > LEVEL).float().mean(-1, keepdim=True)
    level = (LEVEL * (area / 0.1) ** -LEVEL_FALL_WITH_AREA).clamp(0.1, 0.85)
    maps = maps ** (math.log(0.5) / level.log())

    labels = _label_regions(maps >= 0.5, grid)
    zeros, inside = maps.new_zeros(*maps.shape[:-1], grid.numel() + 1), maps * (labels > 0)
    strength = zeros.scatter_add(-1, labels, inside).sqrt() * zeros.scatter_reduce(-1, labels, inside, "amax").square()
    is_kept = to_peak(strength).gather(-1, labels) >= KEPT_STRENGTH
    return torch.where(is_kept, maps, 0.45 * maps).unflatten(-1, grid)


def mix(maps: Tensor, weights: Tensor) -> Tensor:
    """The weighted mean of `(Q, words, N)`."""
    return (nn.functional.normalize(weights, p=1)[..., None] * maps).sum(1)
