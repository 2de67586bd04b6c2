"""The transformer layer, written once for the text encoder, the visual encoder and co-attention."""

import torch
from torch import Tensor, nn
from transformers.modeling_layers import GradientCheckpointingLayer
from transformers.modeling_utils import ALL_ATTENTION_FUNCTIONS

from .configuration_capsvl import CapsVLConfig


def padding_bias(mask: Tensor, dtype: torch.dtype) -> Tensor:
    """Turn a `(batch, keys)` mask of ones and zeros into a term to add to attention scores."""
    return (mask[:, None, None, :] == 0).to(dtype) * -1e4


def real_tokens(mask: Tensor) -> Tensor | None:
    """The places of the tokens that are not padding. Counting them would stall a GPU, and break a compiled graph."""
    return mask.flatten().nonzero()[:, 0] if mask.is_cpu and not torch.compiler.is_compiling() else None


def eager_attention(
    _: nn.Module, query: Tensor, key: Tensor, value: Tensor, bias: Tensor | None, scaling: float, dropout: float
) -> tuple[Tensor, Tensor]:
    scores = (query * scaling) @ key.mT
    weights = (scores if bias is None else scores + bias).softmax(-1)
    return (nn.functional.dropout(weights, dropout).to(value.dtype) @ value).transpose(1, 2), weights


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
        self.dropout = nn.Dropout(config.hidden_dropout_prob)

    def forward(
        self,
        states: Tensor,
        bias: Tensor | None = None,
        context: Tensor | None = None,
        need_weights: bool = False,
        real: Tensor | None = None,
    ) -> tuple[Tensor, Tensor | None]:
        """Return the new states, and the attention `(batch, heads, queries, keys)` if it is needed.

        Given `real_tokens`, padding skips the feed-forward block.
        """
        inputs = self.attention_norm(states) if self.norm_first else states
        context = inputs if context is None else context
        query, key, value = (
            projected.unflatten(-1, (self.config.num_attention_heads, -1)).transpose(1, 2)
            for projected in (self.query(inputs), self.key(context), self.value(context))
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
        states = states + self.dropout(self.attention_output(attended.flatten(2)))
        if self.norm_first:
            return states + self._feed_forward(self.output_norm(states), real), weights
        states = self.attention_norm(states)
        return self.output_norm(states + self._feed_forward(states, real)), weights

    def _feed_forward(self, states: Tensor, real: Tensor | None) -> Tensor:
        rows = states if real is None else states.flatten(0, 1).index_select(0, real)
        rows = self.dropout(self.contract(self.activation(self.expand(rows))))
        if real is None:
            return rows
        return rows.new_zeros(states.shape[:2].numel(), rows.shape[1]).index_copy_(0, real, rows).view_as(states)
