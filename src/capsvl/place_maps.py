"""The cells that a phrase of place allows. The constants were chosen on development photos."""

import torch
from torch import Tensor

from .evidence_maps import blur, cell_centres, cover, reading_weights, to_peak
from .places import Phrase

ELSEWHERE = 0.1  # not 0, so that a thing is still found when the phrase is wrong about it
ON_ANCHOR = 0.5
# These are shares of the grid's side.
ANCHOR_EDGE = 0.04
MIDDLE_EDGE = 0.06
FAR = 0.25
IN_LINE = 0.15


def allowed_cells(phrase: Phrase, anchor_map: Tensor, grid: torch.Size) -> Tensor:
    """`(Q, N)`: 1 where the phrase holds best, falling to `ELSEWHERE`. The anchor's map has a peak of 1."""
    mass, has_anchor = reading_weights(anchor_map), phrase.has_anchor[:, None]
    along = []
    for axis, cells in enumerate(grid):
        steps = phrase.direction[:, axis, None] * (cell_centres(cells, mass) - 0.5)
        beyond = ((steps[:, :, None] - steps[:, None]) / ANCHOR_EDGE).sigmoid()
        beyond = (beyond * mass.unflatten(-1, grid).sum(2 - axis)[:, None]).sum(-1)
        half = ((steps - FAR * phrase.is_far[:, None]) / MIDDLE_EDGE).sigmoid()
        along.append(torch.where(has_anchor, beyond, half))
    # What is under a table is in line with it. What is to its left may be at any height.
    in_line = to_peak(blur(mass, grid, IN_LINE).unflatten(-1, grid).amax(1))
    rows, columns = along[0], torch.where(has_anchor & (phrase.direction[:, :1] != 0), in_line, along[1])
    holds = (rows[:, :, None] * columns[:, None]).flatten(1) * (1 - ON_ANCHOR * has_anchor * cover(anchor_map))
    return torch.where(phrase.direction.any(1, True), ELSEWHERE + (1 - ELSEWHERE) * to_peak(holds), 1.0)
