"""The paper's figure, block by block.

Shapes: `I` photos, `Q` questions, `T` tokens, `N` cells, `C` capsules, `L` layers, `d` hidden size.
"""

import torch
from torch import Tensor, nn

from .capsules import CapsuleEncoder
from .configuration_capsvl import CapsVLConfig
from .layers import Dropout, Layer


class TextEncoder(nn.Module):
    def __init__(self, config: CapsVLConfig) -> None:
        super().__init__()
        self.words = (
            nn.Linear(config.word_vector_size, config.hidden_size, bias=False)
            if config.grounding == "evidence"
            else nn.Embedding(config.vocab_size, config.hidden_size, config.pad_token_id)
        )
        self.positions = nn.Embedding(config.max_position_embeddings, config.hidden_size)
        self.norm = nn.LayerNorm(config.hidden_size, config.layer_norm_eps)
        self.dropout = Dropout(config.hidden_dropout_prob)
        self.layers = nn.ModuleList(Layer(config) for _ in range(config.num_hidden_layers))

    def forward(self, tokens: Tensor, bias: Tensor, real: Tensor | None = None) -> list[Tensor]:
        """Take token ids, or with word evidence their vectors. Return each layer's output, `(Q, T, d)`."""
        states = self.dropout(self.norm(self.words(tokens) + self.positions.weight[: tokens.shape[1]]))
        outputs = []
        for layer in self.layers:
            states, _ = layer(states, bias, None, False, real)
            outputs.append(states)
        return outputs


class Stem(nn.Conv2d):
    """On a CPU it trains as a matrix product, since a convolution would lay its large weights out anew each step."""

    def forward(self, input: Tensor) -> Tensor:
        side = self.kernel_size[0]
        if not (self.training and input.is_cpu and side > 1 and side % 2):
            return super().forward(input)
        patches = nn.functional.unfold(input.contiguous(), side, padding=side // 2).mT.contiguous()
        return nn.functional.linear(patches, self.weight.flatten(1), self.bias).mT.unflatten(-1, input.shape[2:])


class PhotoEncoder(nn.Module):
    """Features to capsules: each cell's in the paper's model, and each region's with word evidence."""

    def __init__(self, config: CapsVLConfig) -> None:
        super().__init__()
        size, has_cells = config.hidden_size, config.grounding == "attention"
        self.stem = Stem(config.visual_feature_size, size, config.stem_kernel_size if has_cells else 1, padding="same")
        self.capsules = (
            CapsuleEncoder(size, config.num_capsules, config.pose_size, config.routing_iterations)
            if config.use_capsules
            else None
        )
        self.positions = nn.Parameter(torch.empty(size, *config.grid_size)) if has_cells else None

    def forward(self, features: Tensor) -> Tensor:
        """Return capsules `(I, N, C, pose + 1)`, or without them cells `(I, N, d)`."""
        cells = nn.functional.gelu(self.stem(features)).flatten(2).mT
        cells = nn.functional.layer_norm(cells, cells.shape[-1:])  # so that no backbone's scale upsets the routing
        return cells if self.capsules is None else self.capsules(cells)

    def positions_on(self, grid: torch.Size) -> Tensor:
        """`(N, d)`"""
        positions: Tensor | None = self.positions
        assert positions is not None
        if positions.shape[1:] != grid:
            positions = nn.functional.interpolate(positions[None], grid, mode="bilinear")[0]
        return positions.flatten(1).T


class CapsuleSelector(nn.Module):
    """Text-guided selection: the paper's phi, which makes a mask, and sigma, which projects what it keeps."""

    def __init__(self, config: CapsVLConfig) -> None:
        super().__init__()
        self.mask = nn.Linear(config.hidden_size, config.num_capsules)
        self.project = nn.Linear(config.num_capsules * (config.pose_size**2 + 1), config.hidden_size)

    def forward(self, capsules: Tensor, mask: Tensor) -> Tensor:
        """`(Q, N, C, pose + 1)` under one mask `(Q, 1, C)`, or one for each token, gives `(Q, N, d)`."""
        # The factor only rescales sigma's weights, so that one initialisation suits every C.
        factors = (mask * mask.shape[-1]).to(capsules.dtype).repeat_interleave(capsules.shape[-1], dim=-1)
        return self.project(capsules.flatten(2) * factors)


class VisualEncoder(nn.Module):
    def __init__(self, config: CapsVLConfig) -> None:
        super().__init__()
        self.selections = config.num_hidden_layers if config.residual_capsules else 1
        self.selector = CapsuleSelector(config) if config.use_capsules else None
        self.image_token = nn.Parameter(torch.empty(config.hidden_size))
        # One normalisation stands outside the layers: before them, or after them if they normalise first.
        self.norm = nn.LayerNorm(config.hidden_size, config.layer_norm_eps)
        self.norm_last = config.visual_norm_first
        self.dropout = Dropout(config.hidden_dropout_prob)
        self.layers = nn.ModuleList(Layer(config, config.visual_norm_first) for _ in range(config.num_hidden_layers))

    def forward(
        self, content: Tensor, positions: Tensor, guides: Tensor, bias: Tensor | None = None
    ) -> tuple[Tensor, Tensor | None]:
        """Encode capsules (or cells), selected at each layer by `guides` `(Q, L, 1 or N, d)`.

        `bias`, `(Q, 1, 1, 1 + N)`, is each token's log weight, where they are regions.

        Returns `(Q, 1 + N, d)` with `[IMG]` first, and the masks `(Q, L, 1 or N, C)`.
        """
        masks, selected = None, [content]
        if self.selector is not None:
            masks = self.selector.mask(guides).softmax(-1)
            selected = [self.selector(content, mask) for mask in masks.unbind(1)[: self.selections]]
        tokens, first = selected[0] + positions, self.image_token.expand(len(content), 1, -1)
        if bias is not None:  # [IMG] starts from the regions, by their weights
            first = first + bias[:, 0, :, 1:].exp().to(tokens.dtype) @ tokens
        states = torch.cat([first, tokens], dim=1)
        states = self.dropout(states if self.norm_last else self.norm(states))
        for index, layer in enumerate(self.layers):
            if 0 < index < len(selected):
                states = states + nn.functional.pad(selected[index], (0, 0, 1, 0))
            states, _ = layer(states, bias)
        return self.norm(states) if self.norm_last else states, masks


class CoAttention(nn.Module):
    """Each stream attends to the other, with no self-attention."""

    def __init__(self, config: CapsVLConfig) -> None:
        super().__init__()
        count = config.num_cross_layers if config.use_co_attention else 0
        self.text_layers = nn.ModuleList(Layer(config) for _ in range(count))
        self.visual_layers = nn.ModuleList(Layer(config) for _ in range(count))

    def forward(
        self,
        text: Tensor,
        visual: Tensor,
        text_bias: Tensor,
        visual_bias: Tensor | None,
        rows: tuple[int | None, int | None],
        real_text: Tensor | None = None,
    ) -> tuple[Tensor, Tensor, Tensor | None]:
        """Return the first `rows` of each stream, and the last text-to-image attention `(Q, heads, rows, 1 + N)`."""
        attention = None
        for index, (text_layer, visual_layer) in enumerate(zip(self.text_layers, self.visual_layers, strict=True)):
            last = index == len(self.text_layers) - 1
            text_rows, visual_rows = rows if last else (None, None)
            new_text, attention = text_layer(
                text[:, :text_rows], visual_bias, visual, last, None if text_rows else real_text
            )
            visual, _ = visual_layer(visual[:, :visual_rows], text_bias, text)
            text = new_text
        return text, visual, attention
