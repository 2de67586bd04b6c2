"""The Up-Down captioner (Anderson et al., 2018), its three ways of decoding, and the choice of a caption to learn.

Shapes: `Q` questions, `K` captions for each, `T` tokens, `N` cells. A caption is a row of the tokenizer's ids, with no
start token, an end token, and then padding. A row of padding alone is no caption.
"""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from .configuration_captions import CaptionVQAConfig


class Scene(NamedTuple):
    """What the decoder looks at, with a row for each caption."""

    summary: Tensor
    cells: Tensor
    keys: Tensor


class Captioner(nn.Module):
    def __init__(self, config: CaptionVQAConfig) -> None:
        super().__init__()
        self.config, size = config, config.captioner_size
        # The tokenizer's ids of the words that it knows, in rising order.
        self.tokens: Tensor = nn.Buffer(torch.empty(config.caption_vocab_size, dtype=torch.long))
        self.is_thing: Tensor = nn.Buffer(torch.empty(config.caption_vocab_size, dtype=torch.bool))
        self.embed_cells = nn.Linear(config.hidden_size, size, bias=False)
        self.words = nn.Embedding(config.caption_vocab_size, size)
        self.attention_lstm = nn.LSTMCell(3 * size, size)
        self.keys = nn.Linear(size, size // 2, bias=False)
        self.query = nn.Linear(size, size // 2)
        self.score = nn.Linear(size // 2, 1, bias=False)
        self.language_lstm = nn.LSTMCell(2 * size, size)
        self.shortcut = nn.Linear(2 * size, size) if config.shortcuts else None
        self.dropout = nn.Dropout(config.hidden_dropout_prob)
        self.next_word = nn.Linear(size, config.caption_vocab_size)

    def _places(self, ids: Tensor) -> Tensor:
        """Token ids as places in `tokens`."""
        places = torch.searchsorted(self.tokens, ids.contiguous()).clamp(max=len(self.tokens) - 1)
        return places.where(self.tokens[places] == ids, (self.tokens < self.config.unk_token_id).sum())

    def _scene(self, embedded: Tensor) -> Scene:
        """Attention's weights scale the cells, so the strongest one is brought to unit size."""
        cells = embedded * (embedded.square().mean(-1, True).amax(1, True) + 1e-8).rsqrt()
        return Scene(nn.functional.layer_norm(embedded.sum(1), embedded.shape[-1:]), cells, self.keys(cells))

    def _start(self, scene: Scene) -> tuple[Tensor, list[Tensor]]:
        first = self._places(torch.full_like(scene.summary[:, 0], self.config.bos_token_id, dtype=torch.long))
        return first, [torch.zeros_like(scene.summary)] * 4

    def _step(self, word: Tensor, state: list[Tensor], scene: Scene) -> list[Tensor]:
        """`state` is the two LSTMs' hidden states and memories. The new one ends with what gives the next word."""
        top = self.attention_lstm(torch.cat([state[2], scene.summary, word], dim=-1), (state[0], state[1]))
        weights = self.score((scene.keys + self.query(top[0])[:, None]).tanh()).softmax(1)
        seen = (weights.mT @ scene.cells)[:, 0]
        output, memory = self.language_lstm(torch.cat([seen, top[0]], dim=-1), (state[2], state[3]))
        if self.shortcut is None:
            return [*top, output, memory, output]
        skipped = self.shortcut(torch.cat([seen, scene.summary], dim=-1)) * output.sigmoid()
        return [*top, output, memory, nn.functional.layer_norm(output, output.shape[-1:]) + skipped]

    def _read(self, embedded: Tensor, captions: Tensor) -> tuple[list[Tensor], Tensor]:
        """Follow each caption, `(Q, K, T)`, over its own cells. Return the state before each word, and the words."""
        scene, places = self._scene(embedded.flatten(0, 1)), self._places(captions.flatten(0, 1))
        first, state = self._start(scene)
        outputs = []
        for word in self.words(torch.cat([first[:, None], places[:, :-1]], dim=1)).unbind(1):
            state = self._step(word, state, scene)
            outputs.append(state[-1])
        return outputs, places

    def log_probabilities(self, features: Tensor, captions: Tensor) -> Tensor:
        """`(Q, N, hidden)` and `(Q, K, T)` to `(Q, K)`, with 0 for no caption."""
        outputs, places = self._read(
            self.embed_cells(features)[:, None].expand(-1, captions.shape[1], -1, -1), captions
        )
        logits = self.next_word(self.dropout(torch.stack(outputs, dim=1))).flatten(0, 1)
        losses = nn.functional.cross_entropy(logits.float(), places.flatten(), reduction="none").view_as(captions)
        return -(losses * (captions != self.config.pad_token_id)).sum(-1)

    def agreements(self, features: Tensor, direction: Tensor, captions: Tensor) -> Tensor:
        """`(Q, K)`: the inner product of `direction` with each caption's gradient of log-probability at `features`.

        That is the derivative along `direction`. Each caption gets its own step of length zero that way, so one
        backward pass gives them all, and computes no weight's gradient.
        """
        steps = torch.zeros(*captions.shape[:2], 1, 1, device=features.device, requires_grad=True)
        with torch.no_grad():
            start, along = self.embed_cells(features)[:, None], self.embed_cells(direction)[:, None]
        outputs, places = self._read(start + steps.to(start.dtype) * along, captions)
        # The gradient of a word's log-probability is its row of weights less the expected row. Written out, it spares
        # autograd a pass over the whole vocabulary, which would be the largest cost.
        with torch.no_grad():
            rows = self.next_word.weight.to(start.dtype)
            expected = torch.stack([self.next_word(output).softmax(-1) @ rows for output in outputs], dim=1)
            pulls = (rows[places] - expected) * (captions != self.config.pad_token_id).flatten(0, 1)[..., None]
        return torch.autograd.grad(outputs, steps, pulls.to(outputs[0].dtype).unbind(1))[0][..., 0, 0]

    def _next_scores(self, state: list[Tensor], finished: Tensor, step: int) -> Tensor:
        """Log-probabilities of the next token. Only padding follows the end, which must come by the last step."""
        config, tokens = self.config, self.tokens
        is_pad, is_end = tokens == config.pad_token_id, tokens == config.eos_token_id
        banned = is_pad | (tokens == config.unk_token_id) | (tokens == config.bos_token_id) | (is_end & (step == 0))
        scores = self.next_word(state[-1]).float().log_softmax(-1)
        scores = scores.masked_fill(~is_end if step == config.max_caption_tokens else banned, -torch.inf)
        return torch.where(finished[:, None], is_pad.log(), scores)

    @torch.no_grad()
    def sample(
        self, features: Tensor, count: int, greedy: bool, seed: int | None, favoured: Tensor | None = None
    ) -> Tensor:
        """`(Q, count, T)`. The first caption may be `greedy`, and is steered to the things among `favoured` tokens.

        With a `seed`, every question gets the same noise, so its captions do not depend on its batch.
        """
        scene = self._scene(self.embed_cells(features).repeat_interleave(count, dim=0))
        place, state = self._start(scene)
        finished, written = torch.zeros_like(place, dtype=torch.bool), []
        generator = None if seed is None else torch.Generator().manual_seed(seed)
        bonus = torch.zeros(len(features), len(self.tokens), device=place.device)
        if favoured is not None:
            bonus = bonus.scatter_(1, self._places(favoured), self.config.steering) * self.is_thing
        for step in range(self.config.max_caption_tokens + 1):
            state = self._step(self.words(place), state, scene)
            scores = self._next_scores(state, finished, step).unflatten(0, (-1, count))
            scores[:, 0] += bonus.scatter_(1, place[::count, None], 0)
            drawn = scores[:, int(greedy) :]
            uniform = torch.rand_like(drawn) if seed is None else torch.rand(drawn.shape[1:], generator=generator)
            drawn -= uniform.to(drawn.device).clamp_(min=1e-20).log_().neg_().log_()  # the Gumbel-max trick
            place = scores.argmax(-1).flatten()
            written.append(self.tokens[place])
            finished |= written[-1] == self.config.eos_token_id
            if finished.all():
                break
        return torch.stack(written, dim=1).unflatten(0, (-1, count))

    @torch.no_grad()
    def beam_search(self, features: Tensor, count: int) -> Tensor:
        """`(Q, count, T)`, the likeliest first."""
        scene = self._scene(self.embed_cells(features).repeat_interleave(count, dim=0))
        place, state = self._start(scene)
        written = place.new_zeros(len(place), 0)
        totals = torch.full((len(features), count), -torch.inf, device=place.device)
        totals[:, 0] = 0
        first_rows = torch.arange(0, len(place), count, device=place.device)[:, None]
        for step in range(self.config.max_caption_tokens + 1):
            finished = (written == self.config.eos_token_id).any(1)
            if finished.all():
                break
            state = self._step(self.words(place), state, scene)
            scores = totals.view(-1, 1) + self._next_scores(state, finished, step)
            totals, best = scores.view(len(features), -1).topk(count)
            rows, place = (first_rows + best // len(self.tokens)).flatten(), (best % len(self.tokens)).flatten()
            state, written = [part[rows] for part in state], torch.cat([written[rows], self.tokens[place, None]], dim=1)
        return written.unflatten(0, (-1, count)).masked_fill(totals.isinf()[..., None], self.config.pad_token_id)
