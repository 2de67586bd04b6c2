"""The network of Wu, Hu and Mooney (2019), block by block. Shapes are as in `captioner.py`."""

from typing import Any

import torch
from torch import Tensor, nn

from .base import DENIALS, soft_score_loss
from .captioner import Captioner
from .configuration_captions import CaptionVQAConfig
from .outputs import CaptionVQAOutput


class AnswerLayer(nn.Linear):
    """Has its own class so that it can start with every answer unlikely."""


def transform(inputs: int, outputs: int) -> nn.Sequential:
    """The paper's f."""
    return nn.Sequential(nn.Linear(inputs, outputs), nn.LeakyReLU())


def last_states(states: Tensor, mask: Tensor) -> Tensor:
    """`(rows, T, d)` at each row's last token."""
    return states[torch.arange(len(states), device=states.device), mask.sum(1) - 1]


class TopDown(nn.Module):
    """Scores each of several vectors by a guide: a linear function of their product."""

    def __init__(self, guide_size: int, size: int) -> None:
        super().__init__()
        self.guide = transform(guide_size, size)
        self.weigh = nn.Linear(size, size, bias=False)

    def forward(self, vectors: Tensor, guide: Tensor) -> Tensor:
        """`(Q, n, size)` and `(Q, guide_size)` to `(Q, n)`."""
        return (vectors @ self.weigh(self.guide(guide))[..., None])[..., 0].float() * vectors.shape[-1] ** -0.5


class CaptionReader(nn.Module):
    """Reads each caption twice: first to gate its words by the question and the photo, then to sum them up."""

    def __init__(self, config: CaptionVQAConfig) -> None:
        super().__init__()
        size = config.reader_size
        self.first = nn.GRU(config.word_vector_size, size, batch_first=True)
        self.gate = TopDown(2 * config.hidden_size, size)
        self.second = nn.GRU(config.word_vector_size, size, batch_first=True)
        self.output = transform(size, config.hidden_size)

    def forward(self, words: Tensor, mask: Tensor, question: Tensor, seen: Tensor) -> tuple[Tensor, Tensor]:
        """Take `(Q, K, T, d)`. Return `c`, which is 0 where there is no caption, and each word's gate."""
        states = self.first(words.flatten(0, 1))[0].unflatten(0, mask.shape[:2])
        gates = self.gate(states.flatten(1, 2), torch.cat([question, seen], dim=-1)).view_as(mask).sigmoid() * mask
        states = self.second((gates[..., None].to(words.dtype) * words).flatten(0, 1))[0]
        captions = self.output(last_states(states, mask.flatten(0, 1))).unflatten(0, mask.shape[:2])
        exists = mask.any(-1, keepdim=True)
        return captions.masked_fill(~exists, -1e4).amax(1) * exists.any(1), gates


class CaptionNetwork(nn.Module):
    def __init__(self, config: CaptionVQAConfig) -> None:
        super().__init__()
        self.config, size = config, config.hidden_size
        self.words = nn.Embedding(config.vocab_size, config.word_vector_size, config.pad_token_id)
        self.question = nn.GRU(config.word_vector_size, size, batch_first=True)
        self.bag_of_words = nn.Linear(config.word_vector_size, size) if config.shortcuts else None
        self.cells = nn.Linear(config.visual_feature_size, size)
        self.positions = nn.Embedding(config.grid_size[0] * config.grid_size[1], size)
        self.attention = TopDown(size, size)
        if config.captions != "none":
            self.captioner, self.reader = Captioner(config), CaptionReader(config)
            if config.adjust_attention:
                self.adjustment = TopDown(size, size)
        self.from_question, self.from_photo = transform(size, size), transform(size, size)
        self.dropout = nn.Dropout(config.hidden_dropout_prob)
        self.classifier = nn.Sequential(
            nn.LayerNorm(size), transform(size, size), self.dropout, AnswerLayer(size, config.num_labels)
        )

    def attend(self, input_ids: Tensor, mask: Tensor, features: Tensor, index: Tensor) -> tuple[Tensor, ...]:
        """Return `q`, the attention `(Q, N)`, the attended features `Vq`, and the features that the captioner reads."""
        words = self.words(input_ids)
        question = last_states(self.question(words)[0], mask)
        if self.bag_of_words is not None:
            question = question + 0.3 * self.bag_of_words(
                (words * mask[..., None]).sum(1) / mask.sum(1, True).sqrt().to(words.dtype)
            )
        question = nn.functional.layer_norm(question, question.shape[-1:])
        rows, columns = self.config.grid_size
        cells = nn.functional.adaptive_avg_pool2d(features, (rows, columns)).flatten(2).mT
        cells = self.cells(self.dropout(nn.functional.layer_norm(cells, cells.shape[-1:])))
        cells = nn.functional.leaky_relu(cells + self.positions.weight.to(cells.dtype)).index_select(0, index)
        weights = self.attention(cells, question).softmax(-1)
        attended = weights[..., None].to(cells.dtype) * cells
        return question, weights, attended, attended if self.config.captions == "relevant" else cells / cells.shape[1]

    def write(self, features: Tensor, decoding: str, count: int, seed: int | None) -> Tensor:
        if decoding == "beam":
            return self.captioner.beam_search(features, count)
        return self.captioner.sample(features, 1 if decoding == "greedy" else count, decoding != "sample", seed)

    def _answer(self, question: Tensor, attended: Tensor, captions: Tensor | None) -> tuple[Tensor, Any, Any]:
        """The logits, each cell's factor, and each caption word's gate."""
        photo, told, gates = attended.sum(1), 0, None
        factors: Any = 1
        if captions is not None:
            told, gates = self.reader(self.words(captions), captions != self.config.pad_token_id, question, photo)
            if self.config.adjust_attention:
                factors = 1 + self.adjustment(attended * attended.shape[1] ** 0.5, told).sigmoid()
                photo = (factors[..., None].to(attended.dtype) * attended).sum(1)
        return self.classifier(self.from_question(question) * (self.from_photo(photo) + told)), factors, gates

    @torch.no_grad()
    def _own_captions(self, input_ids: Tensor, question: Tensor, attended: Tensor, described: Tensor) -> Tensor:
        config = self.config
        captions = self.write(described, config.decoding, config.num_captions, None if self.training else 0)
        if not (config.steering and config.captions == "relevant" and config.decoding in ("mixed", "greedy")):
            return captions
        # "Is there a dog? No" must not be steered towards a dog, so a first answer decides.
        answers = self._answer(question, attended, captions)[0].argmax(-1).tolist()
        affirmed = input_ids.new_tensor([config.id2label[answer].lower() not in DENIALS for answer in answers])
        favoured = input_ids.where(affirmed[:, None].bool(), config.pad_token_id)
        parts = [self.captioner.sample(described, 1, True, 0, favoured), captions[:, 1:]]
        length = max(part.shape[-1] for part in parts)
        padded = [nn.functional.pad(part, (0, length - part.shape[-1]), value=config.pad_token_id) for part in parts]
        return torch.cat(padded, dim=1)

    def forward(
        self, inputs: tuple[Tensor, ...], caption_ids: Tensor | None, labels: Tensor | None, human: Tensor | None
    ) -> CaptionVQAOutput:
        config = self.config
        question, weights, attended, described = self.attend(*inputs)
        if config.captions == "none":
            caption_ids = None
        elif caption_ids is None:
            caption_ids = self._own_captions(inputs[0], question, attended, described)
        logits, factors, gates = self._answer(question, attended, caption_ids)
        adjusted = weights * factors

        losses, chosen = {} if labels is None else {"answers": soft_score_loss(logits, labels)}, None
        if human is not None and config.captions != "none":
            losses["captions"], chosen = self._caption_loss(described, logits, human)
        return CaptionVQAOutput(
            logits=logits,
            losses=losses,
            caption_ids=caption_ids,
            word_weights=gates,
            chosen_captions=chosen,
            grounding=(adjusted / adjusted.sum(-1, keepdim=True)).unflatten(-1, config.grid_size),
            unadjusted_grounding=weights.unflatten(-1, config.grid_size),
        )

    def _caption_loss(self, features: Tensor, logits: Tensor, human: Tensor) -> tuple[Tensor, Tensor | None]:
        """The mean over the questions, those with no caption to learn from included, and the choices."""
        config, exists = self.config, (human != self.config.pad_token_id).any(-1)
        if config.captions != "relevant" or not config.choose_caption:
            each = self.captioner.log_probabilities(features, human)
            return -(each.sum(1) / exists.sum(1).clamp(min=1)).mean(), None
        (direction,) = torch.autograd.grad(logits.amax(-1).sum(), features, retain_graph=True)
        best, index = self.captioner.agreements(features, direction, human).masked_fill(~exists, -torch.inf).max(1)
        passes = best > config.agreement_threshold
        caption = human[torch.arange(len(human), device=human.device), index]
        loss = -(self.captioner.log_probabilities(features, caption[:, None])[:, 0] * passes).mean()
        return loss, index.masked_fill(~passes, -1)
