"""CapsVL: a two-stream transformer whose visual tokens are capsules that the text selects (Khan et al., 2022)."""

from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, nn
from transformers import AutoModel, AutoModelForPreTraining, AutoModelForVisualQuestionAnswering, PreTrainedModel
from transformers import initialization as init
from transformers.utils import can_return_tuple

from .capsules import CapsuleEncoder
from .configuration_capsvl import CapsVLConfig
from .encoders import CoAttention, PhotoEncoder, TextEncoder, VisualEncoder
from .layers import padding_bias
from .outputs import CapsVLOutput

IGNORE = -100


def mean_cross_entropy(logits: Tensor, labels: Tensor, count: Tensor | None = None) -> Tensor:
    """The mean over the labels that are not ignored, which is 0 (and still has a gradient) if there are none."""
    total = nn.functional.cross_entropy(logits.float(), labels, ignore_index=IGNORE, reduction="sum")
    return total / ((labels != IGNORE).sum() if count is None else count).clamp(min=1e-6)


def prediction_head(config: CapsVLConfig, outputs: int) -> nn.Sequential:
    size = config.hidden_size
    return nn.Sequential(
        nn.Linear(size, size), nn.GELU(), nn.LayerNorm(size, config.layer_norm_eps), nn.Linear(size, outputs)
    )


class CapsVLPreTrainedModel(PreTrainedModel):
    config: CapsVLConfig
    base_model_prefix = "capsvl"
    supports_gradient_checkpointing = True
    accepts_loss_kwargs = False  # or Trainer leaves the loss unscaled under gradient accumulation
    _supports_sdpa = True

    @classmethod
    def from_pretrained(cls, *args: Any, **kwargs: Any) -> Any:
        """As in transformers, but only from safetensors: a checkpoint is never unpickled."""
        return super().from_pretrained(*args, **kwargs | {"use_safetensors": True})

    @torch.no_grad()
    def _init_weights(self, module: nn.Module) -> None:
        if isinstance(module, nn.Linear | nn.Conv2d):
            # BERT's deviation suits its width of 768. Scaled by fan-in, it suits small models and the stem too.
            init.normal_(module.weight, std=self.config.initializer_range * (768 / module.weight[0].numel()) ** 0.5)
            if module.bias is not None:
                init.zeros_(module.bias)
        elif isinstance(module, CapsuleEncoder):
            init.normal_(module.transforms, std=1.0)
            init.zeros_(module.beta_u)
            init.zeros_(module.beta_a)
        elif isinstance(module, PhotoEncoder):
            init.normal_(module.positions, std=5 * self.config.initializer_range)
        elif isinstance(module, VisualEncoder):
            init.normal_(module.image_token, std=5 * self.config.initializer_range)
        else:
            super()._init_weights(module)


class CapsVLModel(CapsVLPreTrainedModel):
    """The encoders, co-attention and pooler, with no head."""

    def __init__(self, config: CapsVLConfig) -> None:
        super().__init__(config)
        self.text_encoder = TextEncoder(config)
        self.photo_encoder = PhotoEncoder(config)
        self.visual_encoder = VisualEncoder(config)
        self.co_attention = CoAttention(config)
        self.pooler = nn.Linear(2 * config.hidden_size, config.hidden_size)
        self.post_init()

    def get_input_embeddings(self) -> nn.Module:
        return self.text_encoder.words

    def freeze_encoders(self) -> None:
        """Leave only co-attention and the pooler to learn, as in the second stage of pretraining."""
        self.requires_grad_(False)
        self.co_attention.requires_grad_(True)
        self.pooler.requires_grad_(True)

    @can_return_tuple
    def forward(
        self,
        input_ids: Tensor,
        visual_features: Tensor,
        attention_mask: Tensor | None = None,
        image_index: Tensor | None = None,
        output_grounding: bool = False,
        output_capsules: bool = False,
        rows: tuple[int | None, int | None] = (None, None),
    ) -> CapsVLOutput:
        """
        Args:
            input_ids, attention_mask: `(questions, tokens)`, padded on the right.
            visual_features: `(photos, channels, h, w)`, each photo once.
            image_index: `(questions,)`, each question's photo. Optional for one photo, or for pairs.
            output_grounding, output_capsules: see `CapsVLOutput`.
            rows: how many leading rows of the final text and visual streams to compute. Answers need one of each.
        """
        image_index = self._checked_index(input_ids, visual_features, image_index)
        grid = visual_features.shape[2:]
        attention_mask = torch.ones_like(input_ids) if attention_mask is None else attention_mask
        text_bias = padding_bias(attention_mask, self.dtype)

        text_layers = self.text_encoder(input_ids, text_bias)
        content, positions = self.photo_encoder(visual_features.to(self.dtype))
        guides = torch.stack([states[:, :1] for states in text_layers], dim=1)
        visual, masks = self.visual_encoder(content.index_select(0, image_index), positions, guides)
        text, visual, attention = self.co_attention(text_layers[-1], visual, text_bias, None, rows)

        pooled = self.pooler(torch.cat([text[:, 0], visual[:, 0]], dim=-1)).tanh()
        fields = {"text_hidden_state": text, "visual_hidden_state": visual, "pooler_output": pooled}
        if output_grounding:
            if attention is None:
                raise ValueError("this model has no co-attention, and so no map: run stage 2 or fine-tune it first")
            heads = attention[:, :, 0, 1:].float().unflatten(-1, grid)
            fields |= {"grounding": heads.mean(1), "head_grounding": heads, "cross_attention": attention}
        if output_capsules and masks is not None:
            fields |= {"capsule_masks": masks[:, :, 0], "capsule_activations": content[..., -1].mT.unflatten(-1, grid)}
        return CapsVLOutput(**fields)

    def _checked_index(self, input_ids: Tensor, features: Tensor, image_index: Tensor | None) -> Tensor:
        config = self.config
        if features.ndim != 4 or features.shape[1] != config.visual_feature_size:
            raise ValueError(
                f"visual_features has shape {tuple(features.shape)}, and this model takes (photos, "
                f"{config.visual_feature_size}, h, w) from {config.feature_source or 'its backbone'}"
            )
        if input_ids.shape[1] > config.max_position_embeddings:
            raise ValueError(f"a text has {input_ids.shape[1]} tokens; the limit is {config.max_position_embeddings}")
        if image_index is not None:
            return image_index
        if len(features) not in (1, len(input_ids)):
            raise ValueError(f"pass image_index to pair {len(input_ids)} questions with {len(features)} photos")
        return torch.arange(len(input_ids), device=input_ids.device) % len(features)


class CapsVLForQuestionAnswering(CapsVLPreTrainedModel):
    """CapsVL with a classifier over the answers in `config.id2label`."""

    _keys_to_ignore_on_load_unexpected = ["matching_head", "word_head", "word_bias"]  # noqa: RUF012

    def __init__(self, config: CapsVLConfig) -> None:
        super().__init__(config)
        self.capsvl = CapsVLModel(config)
        self.answer_head = prediction_head(config, config.num_labels)
        self.post_init()

    def probabilities(self, logits: Tensor) -> Tensor:
        """A model that learned from soft scores judges each answer alone."""
        soft = self.config.problem_type == "multi_label_classification"
        return logits.float().sigmoid() if soft else logits.float().softmax(-1)

    @can_return_tuple
    def forward(
        self,
        input_ids: Tensor,
        visual_features: Tensor,
        attention_mask: Tensor | None = None,
        image_index: Tensor | None = None,
        labels: Tensor | None = None,
        output_grounding: bool = False,
        output_capsules: bool = False,
    ) -> CapsVLOutput:
        """As `CapsVLModel.forward`, with `labels`: an answer's index for each question (softmax cross-entropy;
        -100 is ignored), or soft scores `(questions, answers)` (binary cross-entropy).
        """
        output = self.capsvl(
            input_ids, visual_features, attention_mask, image_index, output_grounding, output_capsules, rows=(1, 1)
        )
        logits = self.answer_head(output.pooler_output)
        loss = None if labels is None else self._loss(logits.float(), labels)
        return replace(output, loss=loss, logits=logits, text_hidden_state=None, visual_hidden_state=None)

    def _loss(self, logits: Tensor, labels: Tensor) -> Tensor:
        if labels.ndim == 1:
            return mean_cross_entropy(logits, labels)
        if self.config.problem_type == "single_label_classification":
            return nn.functional.cross_entropy(logits, labels.float())
        self.config.problem_type = "multi_label_classification"
        return nn.functional.binary_cross_entropy_with_logits(logits, labels.float(), reduction="sum") / len(labels)


class CapsVLForPreTraining(CapsVLPreTrainedModel):
    """CapsVL with the three pretraining heads: masked words, image-text matching and answers."""

    def __init__(self, config: CapsVLConfig) -> None:
        super().__init__(config)
        self.capsvl = CapsVLModel(config)
        self.answer_head = prediction_head(config, config.num_labels)
        self.matching_head = nn.Linear(config.hidden_size, 2)
        self.word_head = prediction_head(config, config.hidden_size)
        self.word_bias = nn.Parameter(torch.empty(config.vocab_size))
        self.post_init()

    def _init_weights(self, module: nn.Module) -> None:
        super()._init_weights(module)
        if module is self:
            init.zeros_(self.word_bias)

    @can_return_tuple
    def forward(
        self,
        input_ids: Tensor,
        visual_features: Tensor,
        attention_mask: Tensor | None = None,
        image_index: Tensor | None = None,
        labels: Tensor | None = None,
        word_labels: Tensor | None = None,
        matching_labels: Tensor | None = None,
        label_counts: dict[str, Tensor] | None = None,
        output_grounding: bool = False,
        output_capsules: bool = False,
    ) -> CapsVLOutput:
        """As `CapsVLModel.forward`. The loss adds one equally weighted term for each kind of label given.

        Args:
            labels: `(questions,)` answers. -100 and mismatched pairs are ignored.
            word_labels: `(questions, tokens)`, the original token where one was masked and -100 elsewhere.
            matching_labels: `(questions,)`, 1 if the text belongs to the photo and 0 if not.
            label_counts: what to divide the `words` and `answers` sums by, when a batch is split over
                processes or accumulation steps.
        """
        output = self.capsvl(
            input_ids, visual_features, attention_mask, image_index, output_grounding, output_capsules, rows=(None, 1)
        )
        text = output.text_hidden_state
        if word_labels is not None:
            text, word_labels = text[word_labels != IGNORE], word_labels[word_labels != IGNORE]
        if labels is not None and matching_labels is not None:
            labels = labels.masked_fill(matching_labels == 0, IGNORE)
        word_logits = nn.functional.linear(self.word_head(text), self.capsvl.text_encoder.words.weight, self.word_bias)
        tasks = {
            "words": (word_logits, word_labels),
            "matching": (self.matching_head(output.pooler_output), matching_labels),
            "answers": (self.answer_head(output.pooler_output), labels),
        }
        losses = {
            name: mean_cross_entropy(logits, targets, (label_counts or {}).get(name))
            for name, (logits, targets) in tasks.items()
            if targets is not None
        }
        return replace(
            output,
            loss=torch.stack(list(losses.values())).sum() if losses else None,
            losses=losses or None,
            logits=tasks["answers"][0],
            matching_logits=tasks["matching"][0],
            word_logits=word_logits,
            text_hidden_state=None,
            visual_hidden_state=None,
        )


AutoModel.register(CapsVLConfig, CapsVLModel, exist_ok=True)
AutoModelForPreTraining.register(CapsVLConfig, CapsVLForPreTraining, exist_ok=True)
AutoModelForVisualQuestionAnswering.register(CapsVLConfig, CapsVLForQuestionAnswering, exist_ok=True)
