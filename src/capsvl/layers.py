"""The transformer layer, written once for the text encoder, the visual encoder and co-attention."""

import torch
from torch import Tensor, nn
from transformers.modeling_layers import GradientCheckpointingLayer
from transformers.modeling_utils import ALL_ATTENTION_FUNCTIONS

from .configuration_capsvl import CapsVLConfig


def padding_bias(mask: Tensor, dtype: torch.dtype) -> Tensor:
    """Turn a `(batch, keys)` mask of ones and zeros into a term to add to attention scores."""
    return (mask[:, None, None, :] == 0).to(dtype) * -1e4


def is_plain_cpu(tensor: Tensor) -> bool:
    return tensor.is_cpu and not torch.compiler.is_compiling()


def real_tokens(mask: Tensor) -> Tensor | None:
    """The places of the tokens that are not padding. Counting them would stall a GPU, and break a compiled graph."""
    return mask.flatten().nonzero()[:, 0] if is_plain_cpu(mask) else None


def drop(values: Tensor, chance: float) -> Tensor:
    """Dropout. A CPU draws random numbers on one thread, so there each draw of 64 bits serves four values."""
    if not (0 < chance < 1 and is_plain_cpu(values)):
        return nn.functional.dropout(values, chance)
    draws = torch.empty(-(-values.numel() // 4), dtype=torch.int64).random_(-(2**63), None).view(torch.int16)
    kept = draws[: values.numel()].view(values.shape) >= int(chance * 2**16) - 2**15
    return values * kept.to(values.dtype).div_(1 - chance)


class Dropout(nn.Dropout):
    def forward(self, input: Tensor) -> Tensor:
        return drop(input, self.p) if self.training else input


def eager_attention(
    _: nn.Module, query: Tensor, key: Tensor, value: Tensor, bias: Tensor | None, scaling: float, dropout: float
) -> tuple[Tensor, Tensor]:
    scores = (query * scaling) @ key.contiguous().mT
    weights = (scores if bias is None else scores + bias).softmax(-1)
    return (drop(weights, dropout).to(value.dtype) @ value).transpose(1, 2), weights


class Layer(GradientCheckpointingLayer):
    """Attention to `context` (by default, to the input itself), then a feed-forward block."""

    is_causal = False  # transformers' attention kernels read this

    def __init__(self, config: CapsVLConfig, norm_first: bool = False) -> None:
        super().__init__()
        self.config, self.norm_first = config, norm_first
        size = config.hidden_size
        self.query = nn.Linear(size, size)
        self.key = nn.Linear(size, size, bias=False)  # softmax cancels a key's bias, so it could never learn
        self.value = nn.Linear(size, size)
        self.attention_output = nn.Linear(size, size)
        self.attention_norm = nn.LayerNorm(size, config.layer_norm_eps)
        self.expand = nn.Linear(size, config.intermediate_size)
        self.activation = nn.GELU()
        self.contract = nn.Linear(config.intermediate_size, size)
        self.output_norm = nn.LayerNorm(size, config.layer_norm_eps)
        self.dropout = Dropout(config.hidden_dropout_prob)

    def forward(
        self,
        states: Tensor,
        bias: Tensor | None = None,
        context: Tensor | None = None,
        need_weights: bool = False,
        real: Tensor | None = None,
    ) -> tuple[Tensor, Tensor | None]:
        """Return the new states, and the attention `(batch, heads, queries, keys)` if it is needed.

        Given the `real_tokens` of `states`, padding costs nothing outside the attention itself, and comes back as 0.
        """

        def packed(tokens: Tensor) -> Tensor:
            return tokens if real is None else tokens.flatten(0, 1).index_select(0, real)

        def padded(rows: Tensor) -> Tensor:
            if real is None:
                return rows
            slots = rows.new_zeros(states.shape[:2].numel(), rows.shape[1])
            return slots.index_copy_(0, real, rows).unflatten(0, states.shape[:2])

        rows = packed(states)
        inputs = self.attention_norm(rows) if self.norm_first else rows
        keys_and_values = (padded(f(inputs)) if context is None else f(context) for f in (self.key, self.value))
        query, key, value = (
            projected.unflatten(-1, (self.config.num_attention_heads, -1)).transpose(1, 2)
            for projected in (padded(self.query(inputs)), *keys_and_values)
        )
        kernel = "eager" if need_weights else self.config._attn_implementation
        attended, weights = ALL_ATTENTION_FUNCTIONS.get_interface(kernel, eager_attention)(
            self,
            query,
            key,
            value,
            None if bias is None else bias.to(query.dtype),
            scaling=query.shape[-1] ** -0.5,
            dropout=self.config.attention_probs_dropout_prob if self.training else 0.0,
        )
        rows = rows + self.dropout(self.attention_output(packed(attended.flatten(2))))
        if self.norm_first:
            return padded(rows + self._feed_forward(self.output_norm(rows))), weights
        rows = self.attention_norm(rows)
        return padded(self.output_norm(rows + self._feed_forward(rows))), weights

    def _feed_forward(self, rows: Tensor) -> Tensor:
        return self.dropout(self.contract(self.activation(self.expand(rows))))
