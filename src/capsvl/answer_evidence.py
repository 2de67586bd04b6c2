"""Each candidate answer is a word too. Its own evidence adds to its logit, and is its map if it names a thing."""

import torch
from torch import Tensor, nn

from .configuration_capsvl import CapsVLConfig
from .evidence import Reading, WordEvidence
from .evidence_maps import coarse, cover, mix, outline, presence
from .pointer import Pointer
from .shown_maps import agree, combine, prominence, touching

ANSWERS_SHOWN = 12
ANSWERS_TAUGHT = 2
POINTER_LOSS_WEIGHT = 5.0


class AnswerEvidence(nn.Module):
    def __init__(self, config: CapsVLConfig) -> None:
        super().__init__()
        self.vectors: Tensor = nn.Buffer(torch.empty(config.num_labels, config.word_vector_size))
        self.gains = nn.Linear(config.hidden_size, 5)
        self.meaning = nn.Linear(config.hidden_size, config.word_vector_size)
        self.pointer = Pointer(config)

    def forward(self, pooled: Tensor, evidence: WordEvidence, reading: Reading) -> tuple[Tensor, Tensor]:
        """Return terms to add to the logits, `(Q, A)`, and the pointer's logits, `(Q, N)`.

        The terms are an answer's meaning, and how far it is in the photo, in the focused region, where the pointer
        points, and in the question.
        """
        size, photos, pointed = self.vectors.shape[1], reading.photos, self.pointer(pooled, reading)
        with torch.no_grad():
            answers = evidence.words(self.vectors)
            scores = coarse(photos.keys.mT, photos.grid).mT @ answers.queries.T
            best = scores.amax(1, keepdim=True)
            anywhere = (best[:, 0].float() + answers.biases + photos.context @ answers.context_queries.T)[photos.index]
            where = nn.functional.normalize(coarse(pointed[:, None].sigmoid().square(), photos.grid), p=1, dim=-1)
            at_pointer = (photos.multiply(where, (scores - best).div_(2).exp_())[:, 0] + 1e-3).log() + 2
            keys = evidence.keys(reading.regions.features.to(self.vectors.dtype))
            is_mentioned = (reading.vectors @ self.vectors.T).amax(1) > 0.9 * size
        in_region = (reading.focused(keys).to(keys.dtype) @ answers.queries.T).float() + answers.biases
        gains = self.gains(pooled).float()[:, :, None]
        terms = (
            (self.meaning(pooled) @ self.vectors.T).float() * size**-0.5
            + (0.2 + 0.3 * gains[:, 0]) * anywhere
            + (0.1 + 0.3 * gains[:, 1]) * in_region
            + 0.3 * gains[:, 2] * nn.functional.logsigmoid(anywhere)
            + 3 * gains[:, 3] * is_mentioned
            + (0.5 + 0.5 * gains[:, 4]) * at_pointer * answers.thing_logits.sigmoid()
        )
        return terms, pointed

    @torch.no_grad()
    def _found(self, index: Tensor, evidence: WordEvidence, reading: Reading) -> tuple[Tensor, Tensor, Tensor]:
        """For the answers `index`: their maps where the question allows, their chances of naming a thing, and their
        scores.
        """
        answers = evidence.words(self.vectors[index])
        scores = reading.photos.scores(answers)
        return reading.photos.maps(scores) * reading.allowed[:, None], answers.thing_logits.sigmoid(), scores

    def pointer_loss(self, pointed: Tensor, labels: Tensor, evidence: WordEvidence, reading: Reading) -> Tensor:
        """Teach the pointer the true answer's own map, as far as that answer is a thing that the evidence finds."""
        if labels.ndim == 1:
            chances, index = (labels >= 0).float()[:, None], labels.clamp(min=0)[:, None]
        else:
            chances, index = nn.functional.normalize(labels.float(), p=1).topk(min(ANSWERS_TAUGHT, labels.shape[1]))
        maps, is_thing, scores = self._found(index, evidence, reading)
        weights = chances * is_thing * presence(scores).sigmoid()
        loss = nn.functional.binary_cross_entropy_with_logits(pointed, mix(cover(maps), weights), weights.sum(1, True))
        return POINTER_LOSS_WEIGHT * loss

    @torch.no_grad()
    def shown_map(self, logits: Tensor, pointed: Tensor, evidence: WordEvidence, reading: Reading) -> Tensor:
        """`(Q, h, w)`: the likeliest answers' maps as far as they name things, and the question's for the rest."""
        top, index = logits.float().topk(min(ANSWERS_SHOWN, logits.shape[1]))
        maps, is_thing, _ = self._found(index, evidence, reading)
        weights, photos = top.softmax(-1) * is_thing, reading.photos
        with torch.autocast(logits.device.type, enabled=False):
            named = reading.question_map()
            prior = prominence(photos.cells, photos.grid)[photos.index]
            prior = prior * touching(named, reading.phrase.touches, photos.grid)
            # The answer given counts for at least half, so that its rivals cannot draw the map away from it.
            votes = weights + nn.functional.pad(is_thing[:, :1], (0, weights.shape[1] - 1))
            answer_map = agree(maps, votes, pointed.sigmoid(), prior, photos.grid)
            shown = combine(answer_map, named, weights.sum(1, True), photos.grid)
        return outline(shown, photos.grid)
