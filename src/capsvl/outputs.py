"""What the models return. `I` photos, `Q` questions, `T` tokens, an `h` x `w` grid, `C` capsules, `L` layers."""

from dataclasses import dataclass

from torch import Tensor
from transformers.utils import ModelOutput


@dataclass
class CapsVLOutput(ModelOutput):
    """Every model fills the fields that it has and was asked for.

    Attributes:
        logits: `(Q, answers)`.
        pooler_output: `(Q, hidden)`, from `CapsVLModel`.
        text_hidden_state, visual_hidden_state: the two final streams, from `CapsVLModel`.
        matching_logits: `(Q, 2)`, from pretraining; class 1 is "this text is about this photo".
        word_logits: `(Q, T, vocabulary)` from pretraining, or `(masked tokens, vocabulary)` given `word_labels`.
        losses: each term of `loss`, by name.

    With `output_grounding`:
        grounding: `(Q, h, w)`, not negative, top row first, covering the whole photo.
        head_grounding: `(Q, heads, h, w)`, the text `[CLS]` row of the last text-to-image attention.
            The paper's `grounding` is their mean. With word evidence, attention to a region is spread over its cells.
        cross_attention: that attention as the answer used it, `[IMG]` column included, for gradient methods.

    With `output_grounding` and word evidence:
        word_grounding: `(Q, T, h, w)`, the map of each token's word, with a peak of 1; 0 for padding.
        word_weights: `(Q, T)`, how much each word's region counts, on the word's first token; summing to 1.
        region_weights: `(Q, regions, h, w)`, where each visual token reads the photo; each summing to 1.

    With `output_capsules`:
        capsule_masks: `(Q, L, C)`, each summing to 1. With word evidence, the words' masks by their weights.
        capsule_activations: `(I, C, h, w)`.
    """

    loss: Tensor | None = None
    logits: Tensor | None = None
    text_hidden_state: Tensor | None = None
    visual_hidden_state: Tensor | None = None
    pooler_output: Tensor | None = None
    matching_logits: Tensor | None = None
    word_logits: Tensor | None = None
    losses: dict[str, Tensor] | None = None
    grounding: Tensor | None = None
    head_grounding: Tensor | None = None
    cross_attention: Tensor | None = None
    word_grounding: Tensor | None = None
    word_weights: Tensor | None = None
    region_weights: Tensor | None = None
    capsule_masks: Tensor | None = None
    capsule_activations: Tensor | None = None


@dataclass
class CaptionVQAOutput(ModelOutput):
    """
    Attributes:
        logits: `(Q, answers)`.
        losses: each term of `loss`, by name, before its weight.
        caption_ids: `(Q, captions, tokens)`, the captions that were read. Of its own, the model's best is first.
        word_weights: the same shape: each word's gate, from 0 to 1, and 0 for padding.
        chosen_captions: `(Q,)`, which of `caption_labels` was learned from, or -1 for none.
        grounding, unadjusted_grounding: with `output_grounding`, `(Q, h, w)`, each summing to 1: the attention after
            and before the captions adjust it.
    """

    loss: Tensor | None = None
    logits: Tensor | None = None
    losses: dict[str, Tensor] | None = None
    caption_ids: Tensor | None = None
    word_weights: Tensor | None = None
    chosen_captions: Tensor | None = None
    grounding: Tensor | None = None
    unadjusted_grounding: Tensor | None = None
