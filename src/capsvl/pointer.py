"""Where the answer lies, judged without knowing what it is.

"What is the man wearing?" has a place, on the man, even when the model cannot name the garment. The pointer learns
such places from the word evidence of each training question's answer, so it too needs only text.
"""

import torch
from torch import Tensor, nn

from .configuration_capsvl import CapsVLConfig
from .evidence import Reading
from .evidence_maps import cell_centres

KEY_SIZE = 64
# Along each axis, a cell can be before or after a region, near it at one of these (offset, width)s, or anywhere.
BUMPS = ((-0.12, 0.08), (0.0, 0.07), (0.12, 0.08), (0.0, 0.25))
STEP_WIDTH = 0.06
RELATIONS = len(BUMPS) + 3


def relations_along(cells: int, like: Tensor) -> Tensor:
    """`(RELATIONS, cells, cells)`: how far cell i stands in each relation to cell j."""
    centres = cell_centres(cells, like)
    offset = centres[:, None] - centres
    after = (offset / STEP_WIDTH).sigmoid()
    bumps = [((offset - mean) / width).square().div(-2).exp() for mean, width in BUMPS]
    return torch.stack([1 - after, after, *bumps, torch.ones_like(after)])


class Pointer(nn.Module):
    def __init__(self, config: CapsVLConfig) -> None:
        super().__init__()
        size = config.hidden_size
        self.keys = nn.Sequential(
            nn.Linear(config.visual_feature_size, 2 * KEY_SIZE), nn.GELU(), nn.Linear(2 * KEY_SIZE, KEY_SIZE)
        )
        self.look = nn.Linear(2 * size, KEY_SIZE + 1)
        self.relate = nn.Sequential(nn.Linear(2 * size, size), nn.GELU(), nn.Linear(size, RELATIONS**2 + 1))
        self.anchor = nn.Linear(size, 1, bias=False)

    def forward(self, pooled: Tensor, reading: Reading) -> Tensor:
        """`(Q, N)` logits: a cell's looks, plus where it stands from the thing that the question names."""
        photos = reading.photos
        look = self.look(torch.cat([pooled, reading.question.to(pooled.dtype)], dim=-1))
        by_looks = photos.multiply(look[:, None, 1:] * KEY_SIZE**-0.5, self.keys(photos.cells).mT)[:, 0]

        weights = (reading.focus.clamp(min=1e-9).log() + self.anchor(reading.region_words)[..., 0]).softmax(-1)
        anchor = (weights[..., None] * reading.regions.maps.square()).sum(1)
        anchor_word = (weights[..., None] * reading.region_words).sum(1)
        gains = self.relate(torch.cat([anchor_word, reading.question], dim=-1).to(pooled.dtype)).float()
        with torch.autocast(pooled.device.type, enabled=False):
            rows, columns = (relations_along(cells, anchor) for cells in photos.grid)
            mass = (anchor.square() / anchor.square().sum(-1, keepdim=True)).unflatten(-1, photos.grid)
            across = torch.einsum("qab,bxj->qaxj", gains[:, 1:].unflatten(-1, (RELATIONS, RELATIONS)), columns)
            by_place = torch.einsum("qayj,qaxj->qyx", torch.einsum("ayi,qij->qayj", rows, mass), across)
        learned = by_looks + by_place.flatten(1) + 2 * gains[:, :1] * anchor + look[:, :1].float() - 2
        return learned + reading.allowed.log()
