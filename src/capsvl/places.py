"""Phrases such as "on the left" and "under the table" say which of several things is meant, and so where to look.

Word evidence finds every cup, and text about photos seldom says which one is on the left. So this is not learned: an
English question's first such phrase is read by rule. Shapes are as in `encoders.py`.
"""

from collections.abc import Mapping
from typing import NamedTuple

import torch
from torch import Tensor, nn

from .evidence_maps import cell_centres, cover, reading_weights, to_peak

ROLES = {
    "left": "left",
    "right": "right",
    "above": "above",
    "below": "below under beneath underneath",
    # "The left" is a place. "Has left", "his left" and "the left hand" are not, or not the photo's.
    "before_side": "the far very top bottom upper lower back front",
    "not_side": "hand hands arm wrist shoulder leg foot eye ear way",
    "side": "side part half corner edge",
    "bears": "wearing wears wear holding holds hold carrying carries carry riding rides ride",
    "of": "of",
    "in": "in on",
    "or": "or",
    "frame": "photo photograph picture image pic frame scene",
    "asks": "what which who whom whose where how why",
    "verifies": "is are was were do does did has have can could will would",
    "stop": "? .",
}
ELSEWHERE = 0.1  # not 0, so that a thing is still found when the phrase is wrong about it
ON_ANCHOR = 0.5
ANCHOR_EDGE = 0.04  # of the grid's side, as is the next
MIDDLE_EDGE = 0.06


def place_tokens(vocabulary: Mapping[str, int]) -> dict[str, list[int]]:
    """`CapsVLConfig.place_tokens`, for a tokenizer's vocabulary."""
    return {role: [vocabulary[word] for word in words.split() if word in vocabulary] for role, words in ROLES.items()}


class Phrase(NamedTuple):
    """Each question's phrase of place. "To the left of the plate" has an anchor, the plate; "on the left" has none."""

    direction: Tensor  # (Q, 2): 1 for down and for right, -1 for up and for left; both 0 without a phrase
    has_anchor: Tensor  # (Q,)
    anchor: Tensor  # (Q,), a token
    narrows: Tensor  # (Q, T): every token but those that describe the anchor
    touches: Tensor  # (Q,): whether the answer touches what the question names, as in "Who is holding the bat?"


def _next(flags: Tensor) -> Tensor:
    return nn.functional.pad(flags[:, 1:], (0, 1))


def _previous(flags: Tensor) -> Tensor:
    return nn.functional.pad(flags[:, :-1], (1, 0))


def _after(flags: Tensor) -> Tensor:
    return flags.cumsum(1) > flags.long()


def _before(flags: Tensor) -> Tensor:
    return _after(flags.flip(1)).flip(1)


def _taking(last: Tensor, role: Tensor) -> Tensor:
    """Move a phrase's last token on by one, if the next has this role."""
    return torch.where((last & _next(role)).any(1, True), _previous(last), last)


def written_tokens(mask: Tensor) -> Tensor:
    """All but padding, `[CLS]` and `[SEP]`."""
    return _previous(mask.bool()) & _next(mask.bool())


def read_phrase(input_ids: Tensor, mask: Tensor, is_thing: Tensor, tokens: Mapping[str, list[int]]) -> Phrase:
    """A phrase that is itself in question ("Is the cup on the left?") may be false, so it gets no direction."""
    written, ids = written_tokens(mask), [tokens.get(role, []) for role in ROLES]
    listed = torch.tensor([i for group in ids for i in group], dtype=torch.long).to(mask.device, non_blocking=True)
    matches = ((input_ids[..., None] == listed) & written[..., None]).split(list(map(len, ids)), dim=-1)
    has = {role: part.any(-1) for role, part in zip(ROLES, matches, strict=True)}
    axes = [(has["above"], has["below"]), (has["left"], has["right"])]
    vertical, sideways = (back | forth for back, forth in axes)

    word = vertical | (sideways & _previous(has["before_side"]) & ~_next(has["not_side"]))
    word = word & ~_after(word)
    last = _taking(_taking(word, has["side"]), has["of"])
    wants_anchor = (last & (vertical | has["of"])).any(1, True)
    is_end = ~written | has["stop"]
    is_turned = wants_anchor & (last & _next(is_end | has["asks"])).any(1, True)  # "What is the dog under?"

    is_thing = (is_thing & written & ~(vertical | sideways | has["side"] | is_end)) | has["frame"]
    heads = is_thing & ~_next(is_thing)  # the bat in "baseball bat"
    earlier, later = heads & _before(word), heads & _after(word)
    anchor = torch.where(is_turned, earlier & ~_before(earlier), later & ~_after(later)) & wants_anchor & ~has["frame"]

    is_open = has["asks"].any(1) & ~has["verifies"][:, 1:2].any(1)
    goes_on = (last & ~wants_anchor & ~_next(is_end | has["in"] | has["or"])).any(1)  # "Is the cup on the left full?"
    is_choice = has["or"].any(1) & torch.stack([back.any(1) & forth.any(1) for back, forth in axes]).any(0)
    direction = torch.stack([(word & forth).sum(1) - (word & back).sum(1) for back, forth in axes], dim=1)
    direction = torch.where(is_turned, -direction, direction) * ((is_open | goes_on) & ~is_choice)[:, None]
    narrows = ~(anchor | (_after(word) & _before(anchor)))
    touches = is_open & (heads & _after(has["bears"]) & ~has["frame"]).any(1) & ~direction.any(1)
    return Phrase(direction, anchor.any(1), anchor.long().argmax(1), narrows, touches)


def allowed_cells(phrase: Phrase, anchor_map: Tensor, grid: torch.Size) -> Tensor:
    """`(Q, N)`: 1 where the phrase holds best, falling to `ELSEWHERE`. The anchor's map has a peak of 1."""
    mass, has_anchor, along = reading_weights(anchor_map).unflatten(-1, grid), phrase.has_anchor[:, None], []
    for axis, cells in enumerate(grid):
        steps = phrase.direction[:, axis, None] * (cell_centres(cells, mass) - 0.5)
        beyond = ((steps[:, :, None] - steps[:, None]) / ANCHOR_EDGE).sigmoid() * mass.sum(2 - axis)[:, None]
        along.append(torch.where(has_anchor, beyond.sum(-1), (steps / MIDDLE_EDGE).sigmoid()))
    holds = (along[0][:, :, None] * along[1][:, None]).flatten(1) * (1 - ON_ANCHOR * has_anchor * cover(anchor_map))
    return torch.where(phrase.direction.any(1, True), ELSEWHERE + (1 - ELSEWHERE) * to_peak(holds), 1.0)
