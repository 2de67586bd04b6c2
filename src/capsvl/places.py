"""Phrases such as "on the left" and "under the table" say which of several things is meant, and so where to look.

Word evidence finds every cup, and text about photos seldom says which one is on the left. So this is not learned: an
English question's first such phrase is read by rule. Shapes are as in `encoders.py`.
"""

from collections.abc import Mapping
from typing import NamedTuple

import torch
from torch import Tensor, nn

ROLES = {
    "left": "left",
    "right": "right",
    "above": "above",
    "below": "below under beneath underneath",
    "under": "under beneath underneath",
    "to": "to on in at",
    "between": "the far very top bottom upper lower back front",
    "far": "far very",
    "most": "##most",
    "hyphen": "-",
    "hand": "hand",
    "side": "side part half corner edge",
    "of": "of",
    "determiner": "the a an this that these those his her their its",
    "frame": "photo photograph picture image pic frame scene",
    "heading": "facing faces looking looks pointing points turning turned leaning heading headed moving going",
    "bears": "wearing wears wear holding holds hold carrying carries carry riding rides ride",
    "predicate": "a an have has look looking smiling sitting standing lying walking eating drinking playing using",
    "asks": "what which who whom whose where how why",
    "verifies": "is are was were do does did has have can could will would",
    "doubts": "or than not isn aren don doesn except",
    "stop": "? .",
}


def place_tokens(vocabulary: Mapping[str, int]) -> dict[str, list[int]]:
    """`CapsVLConfig.place_tokens`, for a tokenizer's vocabulary."""
    return {role: [vocabulary[word] for word in words.split() if word in vocabulary] for role, words in ROLES.items()}


class Phrase(NamedTuple):
    """Each question's phrase of place. "To the left of the plate" has an anchor, the plate; "on the left" has none."""

    direction: Tensor  # (Q, 2): 1 for down and for right, -1 for up and for left; both 0 without a phrase
    is_far: Tensor  # (Q,): "on the far left", "leftmost"
    has_anchor: Tensor  # (Q,)
    anchor: Tensor  # (Q,), a token
    narrows: Tensor  # (Q, T): every token but those that describe the anchor
    spent: Tensor  # (Q, T): the "left" of "on the left". The text encoder must skip it, lest it be the answer.
    touches: Tensor  # (Q,): whether the answer touches what the question names, as in "Who is holding the bat?"


def _next(flags: Tensor) -> Tensor:
    return nn.functional.pad(flags[:, 1:], (0, 1))


def _previous(flags: Tensor) -> Tensor:
    return nn.functional.pad(flags[:, :-1], (1, 0))


def _after(flags: Tensor) -> Tensor:
    return flags.cumsum(1) > flags.long()


def _before(flags: Tensor) -> Tensor:
    return _after(flags.flip(1)).flip(1)


def _first(flags: Tensor) -> Tensor:
    return flags & ~_after(flags)


def _taking(last: Tensor, role: Tensor) -> Tensor:
    """Move a phrase's last token on by one, if the next has this role."""
    return torch.where((last & _next(role)).any(1, True), _previous(last), last)


def written_tokens(mask: Tensor) -> Tensor:
    """All but padding, `[CLS]` and `[SEP]`."""
    return _previous(mask.bool()) & _next(mask.bool())


def _roles(input_ids: Tensor, written: Tensor, tokens: Mapping[str, list[int]]) -> dict[str, Tensor]:
    ids = [tokens.get(role, []) for role in ROLES]
    listed = torch.tensor([i for group in ids for i in group], dtype=torch.long).to(written.device, non_blocking=True)
    matches = ((input_ids[..., None] == listed) & written[..., None]).split(list(map(len, ids)), dim=-1)
    return {role: part.any(-1) for role, part in zip(ROLES, matches, strict=True)}


def _direction_word(has: Mapping[str, Tensor], is_thing: Tensor, continues_word: Tensor) -> Tensor:
    """The first that gives a place in the photo."""
    lead = _previous(has["to"] & ~_previous(has["heading"])) & has["between"]
    for _ in range(2):
        lead = lead | (_previous(lead) & has["between"])
    # Not "the right size" or "facing to the left". "His left" and "the left lung" may be the photo's right.
    sideways = _previous(lead) & ~_next(is_thing | continues_word | (has["hyphen"] & ~has["side"]))
    sideways = (has["left"] | has["right"]) & (sideways | _next(has["most"]))
    # Not "the picture above" or "the sky above", but "What is the dog under?".
    has_object = _next(has["determiner"] | is_thing) & ~_previous(has["determiner"])
    vertical = (has["above"] | has["below"]) & (has_object | has["under"]) & ~_next(continues_word)
    return _first(sideways | vertical)


def read_phrase(
    input_ids: Tensor, mask: Tensor, is_thing: Tensor, continues_word: Tensor, tokens: Mapping[str, list[int]]
) -> Phrase:
    """A phrase gets a direction only if the question clearly takes it as true, unlike "Is the cup on the left?"."""
    written = written_tokens(mask)
    has = _roles(input_ids, written, tokens)
    for role in ("hand", "hyphen"):  # "the left-hand side"
        has["side"] = has["side"] | (has[role] & _next(has["side"]))
    axes = [(has["above"], has["below"]), (has["left"], has["right"])]
    vertical, sideways = (back | forth for back, forth in axes)
    is_end = ~written | has["stop"]
    is_thing = (is_thing & ~(vertical | sideways | has["side"] | has["most"] | is_end)) | has["frame"]

    last = word = _direction_word(has, is_thing, continues_word)
    for role in ("most", "side", "side", "side", "of"):
        last = _taking(last, has[role])
    wants_anchor = (last & (vertical | has["of"])).any(1, True)
    is_turned = wants_anchor & (last & _next(is_end | has["asks"] | has["to"])).any(1, True)  # "... the dog under?"
    heads = is_thing & ~_next(is_thing)  # the bat in "baseball bat"
    named = torch.where(is_turned, _first((heads & _before(word)).flip(1)).flip(1), _first(heads & _after(word)))
    anchor = named & wants_anchor & ~(has["frame"] & (word & sideways).any(1, True) & ~is_turned)
    has_anchor = anchor.any(1, True)

    is_open = (has["asks"] & (~_after(has["verifies"]) | _next(is_end))).any(1, True)
    goes_on = (last & ~wants_anchor & _next(has["predicate"] | has["bears"])).any(1, True)  # "... on the left smiling?"
    has_both = torch.stack([back.any(1, True) & forth.any(1, True) for back, forth in axes]).any(0)
    is_sure = ~has["doubts"].any(1, True)
    is_clear = is_sure & (has_anchor | ~has_both) & (named.any(1, True) | ~wants_anchor) & (is_open | goes_on)
    direction = torch.stack([(word & forth).sum(1) - (word & back).sum(1) for back, forth in axes], dim=1)
    direction = torch.where(is_turned, -direction, direction) * is_clear
    is_read = direction.any(1, True)
    return Phrase(
        direction,
        is_far=(word & (_previous(has["far"]) | _next(has["most"]))).any(1),
        has_anchor=has_anchor[:, 0],
        anchor=anchor.long().argmax(1),
        narrows=~(anchor | (_after(word) & _before(anchor))),
        spent=word & is_read & ~has_anchor,
        touches=(has["bears"] & _next(has["determiner"] | is_thing) & is_open & is_sure & ~is_read).any(1),
    )
