"""Word evidence: score every word against every cell, and let the answer read only the regions that words find.

The scores learn from one thing alone: whether a photo's text has the word. No answer's gradient reaches them, so a
map cannot be bent into carrying an answer. Shapes are as in `encoders.py`, with `A` answers and `W` words.
"""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from .configuration_capsvl import CapsVLConfig
from .evidence_maps import (
    SPREAD_STEPS,
    SUMMARY_SIZE,
    affinity,
    heat,
    mix,
    outline,
    presence,
    reading_weights,
    summarise,
    to_peak,
    without_floor,
)
from .layers import is_plain_cpu
from .place_maps import allowed_cells
from .places import Phrase, read_phrase, written_tokens

CONTEXT_SIZE = 64
UNWRITTEN_SHOWN = 0.02  # [CLS] often has a region, from which the answer reads the scene, but it names nothing


def at_tokens(values: Tensor, tokens: Tensor) -> Tensor:
    """`(Q, T, ...)` at the tokens `(Q, R)`."""
    return values[torch.arange(len(tokens), device=tokens.device)[:, None], tokens]


def unit_cells(features: Tensor) -> Tensor:
    """`(I, N, channels)`, each cell with zero mean and unit variance."""
    return nn.functional.layer_norm(features.flatten(2).mT, features.shape[1:2])


def allowed_for(allowed: Tensor, narrows: Tensor) -> Tensor:
    """`(Q, words, N)`: where each word may look."""
    return torch.where(narrows[..., None], allowed[:, None], 1.0)


class Words(NamedTuple):
    """What each word looks for."""

    queries: Tensor
    context_queries: Tensor
    biases: Tensor
    thing_logits: Tensor

    def at(self, tokens: Tensor) -> "Words":
        return Words(*(at_tokens(part, tokens) for part in self))


class Regions(NamedTuple):
    """What each question's `R` weightiest words found."""

    maps: Tensor  # (Q, R, N), with a peak of 1
    weights: Tensor  # (Q, R, N), summing to 1: where each region reads the photo
    features: Tensor  # (Q, R, channels)
    summary: Tensor  # (Q, R, SUMMARY_SIZE + 1)


class Reading(NamedTuple):
    """Everything that the answer head needs to add the answers' own evidence."""

    vectors: Tensor  # (Q, T, word vector)
    mask: Tensor  # (Q, T), 0 for padding
    words: Words
    photos: "Photos"
    regions: Regions
    tokens: Tensor  # (Q, R), the first token of each region's word
    focus: Tensor  # (Q, R), summing to 1
    question: Tensor  # (Q, d), the text encoder's [CLS]
    region_words: Tensor  # (Q, R, d), its state at each region's word
    phrase: Phrase
    allowed: Tensor  # (Q, N), at most 1: how far each cell fits that phrase of place

    def focused(self, values: Tensor) -> Tensor:
        """The mean over the regions of `(Q, R, x)`, by their weights."""
        return (self.focus[..., None] * values).sum(1)

    def question_map(self) -> Tensor:
        """`(Q, N)`, with a peak of 1: what the question names."""
        shown = torch.where(at_tokens(written_tokens(self.mask), self.tokens), 1.0, UNWRITTEN_SHOWN)
        return to_peak(mix(self.regions.maps, self.focus.detach() * shown) * self.allowed)

    def word_maps(self) -> Tensor:
        """`(Q, T, h, w)`"""
        with torch.no_grad():
            maps = self.photos.maps(self.photos.scores(self.words)) * allowed_for(self.allowed, self.phrase.narrows)
        return outline(maps, self.photos.grid) * self.mask[..., None, None]


class Photos:
    """The work done once for each photo, and a way to apply it to that photo's questions without copying it."""

    def __init__(self, cells: Tensor, keys: Tensor, context: Tensor, grid: torch.Size, image_index: Tensor) -> None:
        self.cells, self.keys, self.context, self.grid, self.index = cells, keys, context, grid, image_index
        self.affinity = affinity(cells)
        # Grouping needs a count in Python, which would stall a GPU and break a compiled graph. There, copies are cheap.
        self.is_grouped = is_plain_cpu(cells)
        if self.is_grouped:
            self.slot = (image_index[:, None] == image_index).tril(-1).sum(1)
            self.slots = int(self.slot.max()) + 1

    def multiply(self, rows: Tensor, matrices: Tensor) -> Tensor:
        """Each question's `(rows, i)` times its photo's `(i, j)`, as one product for each photo."""
        if not self.is_grouped:
            return (rows.to(matrices.dtype) @ matrices[self.index]).float()
        grouped = rows.new_zeros(len(matrices), self.slots, *rows.shape[1:], dtype=matrices.dtype)
        grouped[self.index, self.slot] = rows.to(matrices.dtype)
        return (grouped.flatten(1, 2) @ matrices).unflatten(1, grouped.shape[1:3])[self.index, self.slot].float()

    def scores(self, words: Words) -> Tensor:
        return self.multiply(words.queries, self.keys.mT) + words.biases[..., None]

    def maps(self, scores: Tensor) -> Tensor:
        """Scores to maps, spread along cells that look alike so that they cover the object."""
        spread = heat(scores)
        for _ in range(SPREAD_STEPS):
            spread = self.multiply(spread, self.affinity.mT)
        return without_floor(spread)

    def allowed(self, phrase: Phrase, words: Words) -> Tensor:
        """`(Q, N)`: how far each cell fits the phrase, whose anchor is among the question's `words`."""
        return allowed_cells(phrase, self.maps(self.scores(words.at(phrase.anchor[:, None])))[:, 0], self.grid)

    def regions(self, words: Words, allowed: Tensor) -> Regions:
        """Spreading joins things that look alike, so the cells that each word is `allowed` apply after it."""
        scores = self.scores(words)
        found, scores = to_peak(self.maps(scores) * allowed), scores + allowed.log()
        weights = reading_weights(found)
        with torch.autocast(scores.device.type, enabled=False):
            summary = summarise(scores, found, weights, self.grid)
        verdict = presence(scores) + (words.context_queries * self.context[self.index, None]).sum(-1)
        summary = torch.cat([summary, verdict[..., None] / 2], dim=-1)
        return Regions(found, weights, self.multiply(weights, self.cells), summary)


class WordEvidence(nn.Module):
    def __init__(self, config: CapsVLConfig) -> None:
        super().__init__()
        size = config.word_vector_size
        # Frozen and pretrained, so a word that training never saw still lands near the ones it did.
        self.token_vectors: Tensor = nn.Buffer(torch.empty(config.vocab_size, size))
        self.continues_word: Tensor = nn.Buffer(torch.empty(config.vocab_size, dtype=torch.bool))
        self.word_network = nn.Sequential(
            nn.Linear(size, 2 * size), nn.GELU(), nn.Linear(2 * size, config.evidence_size + CONTEXT_SIZE + 2)
        )
        self.keys = nn.Linear(config.visual_feature_size, config.evidence_size, bias=False)
        # The whole scene may also vouch for a word, off the map, so that water need not count as "surfboard".
        self.context = nn.Linear(config.visual_feature_size, CONTEXT_SIZE, bias=False)

    def word_vectors(self, input_ids: Tensor, mask: Tensor) -> tuple[Tensor, Tensor]:
        """Give each token its whole word's vector, `(Q, T, size)`. Also return each token's word number."""
        number = (~self.continues_word[input_ids]).cumsum(1)
        together = (number[:, :, None] == number[:, None]) & mask[:, None].bool()
        vectors = together.to(self.token_vectors.dtype) @ self.token_vectors[input_ids]
        return nn.functional.layer_norm(vectors, vectors.shape[-1:]), number

    def last_word_vectors(self, token_ids: Tensor) -> Tensor:
        """The vector of each phrase's last word, which in English is its head. Padding is 0."""
        vectors, _ = self.word_vectors(token_ids, token_ids > 0)
        return at_tokens(vectors, (token_ids > 0).sum(1, keepdim=True) - 1)[:, 0]

    def words(self, vectors: Tensor) -> Words:
        outputs = self.word_network(vectors)
        size = self.keys.out_features
        queries, context_queries = outputs[..., :size] * size**-0.5, outputs[..., size:-2] * 0.1
        return Words(queries, context_queries, outputs[..., -2].float() - 2, outputs[..., -1].float())

    def phrase(self, input_ids: Tensor, mask: Tensor, words: Words, tokens: dict[str, list[int]] | None) -> Phrase:
        return read_phrase(input_ids, mask, words.thing_logits > 0, self.continues_word[input_ids], tokens or {})

    def photos(self, features: Tensor, image_index: Tensor) -> Photos:
        cells = unit_cells(features)
        keys = self.keys(cells)
        return Photos(cells.to(keys.dtype), keys, self.context(cells.mean(1)), features.shape[2:], image_index)

    def loss(self, photos: Photos, token_ids: Tensor, present: Tensor, things: Tensor) -> Tensor:
        """Whether each photo has each word, `(I, W)`, and whether each word names a thing, `(W,)`; -1 is unknown.

        A photo counts once for each of its questions, so the loss is a mean over rows, as the others are.
        """
        words = self.words(self.last_word_vectors(token_ids))
        logits = presence(words.queries @ photos.keys.mT) + words.biases
        logits = logits + photos.context @ words.context_queries.T
        by_photo, by_word = (
            nn.functional.binary_cross_entropy_with_logits(
                values, labels.clamp(min=0), (labels >= 0).float(), reduction="none"
            )
            for values, labels in ((logits, present), (words.thing_logits, things))
        )
        return (by_photo.sum(1)[photos.index].mean() + by_word.sum()) / 20


class Focus(nn.Module):
    """Weighs a question's words. Each word's region is visible to the rest of the model only as far as its weight."""

    def __init__(self, config: CapsVLConfig) -> None:
        super().__init__()
        self.count = config.num_regions
        self.weigh = nn.Linear(config.hidden_size, 1, bias=False)
        size = config.hidden_size
        self.place = nn.Sequential(
            nn.Linear(SUMMARY_SIZE + 1, size), nn.GELU(), nn.Linear(size, size), nn.LayerNorm(size)
        )

    def forward(self, text: Tensor, thing_logits: Tensor, number: Tensor, mask: Tensor) -> tuple[Tensor, Tensor]:
        """The weightiest words' first tokens and log weights, `(Q, R)`.

        Weights favour things, and the last of several in a row: the bat in "baseball bat".
        """
        is_next_word = (number[:, :, None] + 1 == number[:, None]) & mask[:, None].bool()
        next_is_thing = (is_next_word * thing_logits.sigmoid()[:, None]).amax(-1)
        prior = nn.functional.logsigmoid(thing_logits).clamp(min=-6) + (1 - 0.9 * next_is_thing).log()
        starts_word = number.diff(dim=1, prepend=number[:, :1] - 1) > 0
        logits = prior + 2 * self.weigh(text)[..., 0].float().tanh()
        top, tokens = logits.masked_fill(~(starts_word & mask.bool()), -1e4).topk(min(self.count, logits.shape[1]))
        return tokens, top.log_softmax(-1)
