"""One map to show, from the maps of the candidate answers, the pointer and the question. Nothing here is learned.

Cells are on the last axis, in reading order. The constants were chosen on development photos.
"""

import torch
from torch import Tensor, nn

from .evidence_maps import LEVEL, blur, cell_centres, cover, mix, reading_weights, to_peak

OFF_CENTRE = 3.0
UNLIKE_BORDER = 0.3
BORDER_BLUR = 0.04
TOUCH_SIGMA = 0.08
APART = 0.05
POINTER_IN_PEAK = 0.8
POINTER_IN_EXTENT = 0.3
BELOW_BEST = 0.85
NEARNESS = 0.5
NEAR_SIGMA = 0.15
WITHIN_PLACE = 1.2


def prominence(cells: Tensor, grid: torch.Size) -> Tensor:
    """`(photos, N)`: people mostly ask about things that are near the middle, and look unlike the photo's border."""
    is_border = cells.new_ones(grid)
    is_border[1:-1, 1:-1] = 0
    likeness = blur((cells @ (is_border.flatten() @ cells)[..., None])[..., 0].float(), grid, BORDER_BLUR)
    likeness = nn.functional.layer_norm(likeness, likeness.shape[-1:])
    rows, columns = ((cell_centres(n, likeness) - 0.5).square() for n in grid)
    return (-OFF_CENTRE * (rows[:, None] + columns).flatten() - UNLIKE_BORDER * likeness).exp()


def touching(question_map: Tensor, touches: Tensor, grid: torch.Size) -> Tensor:
    """For the questions whose answer `touches` what they name, prefer the cells beside that thing."""
    beside = to_peak(blur(reading_weights(question_map), grid, TOUCH_SIGMA))
    return torch.where(touches[:, None], APART + (1 - APART) * beside, 1.0)


def agree(maps: Tensor, weights: Tensor, pointed: Tensor, prior: Tensor, grid: torch.Size) -> Tensor:
    """One map from several candidate answers' and the pointer's. A candidate counts as far as its map's peak.

    It peaks where evidence is strongest within the most candidates' spans: on the shirt, if the answer is "shirt" or
    "man". It covers what the candidates at that peak cover.
    """
    maps, weights = to_peak(maps), weights * maps.amax(-1)
    covered = cover(maps)
    square = covered.unflatten(-1, grid)
    spans = square.amax(-1, keepdim=True).minimum(square.amax(-2, keepdim=True)).flatten(-2)
    best = to_peak(mix(maps**3, weights).lerp(pointed, POINTER_IN_PEAK) * mix(spans, weights) ** 1.5 * prior)
    at_best = (covered * reading_weights(best)[:, None]).sum(-1)
    return best.maximum(BELOW_BEST * to_peak(mix(covered, weights * at_best).lerp(pointed, POINTER_IN_EXTENT)))


def combine(answer_map: Tensor, question_map: Tensor, answer_weight: Tensor, grid: torch.Size) -> Tensor:
    """Prefer the answer where it is near what the question names. Both maps have a peak of 1.

    An answer that is far larger than that thing and surrounds it is its place ("Where is the dog? Beach"), so the
    thing stays the brightest part.
    """
    answer_map = to_peak(answer_map * (1 - NEARNESS + NEARNESS * to_peak(blur(question_map, grid, NEAR_SIGMA))))
    answer_area, question_area = ((part > LEVEL).float().mean(-1, keepdim=True) for part in (answer_map, question_map))
    around = (to_peak(blur(answer_map, grid, NEAR_SIGMA)) * reading_weights(question_map)).sum(-1, keepdim=True)
    is_place = (answer_area > 3 * question_area) & (around > 0.5)
    answer_map = to_peak(answer_map.maximum(WITHIN_PLACE * is_place * question_map))
    return to_peak(answer_weight * answer_map + (1 - answer_weight) * question_map)
