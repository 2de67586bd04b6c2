"""CapsVL: a two-stream transformer whose visual tokens are capsules that the text selects (Khan et al., 2022)."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, nn
from transformers import (
    AutoModel,
    AutoModelForPreTraining,
    AutoModelForVisualQuestionAnswering,
    AutoTokenizer,
)
from transformers import initialization as init
from transformers.utils import can_return_tuple

from .answer_evidence import AnswerEvidence
from .base import GridModel, soft_score_loss
from .capsules import CapsuleEncoder
from .configuration_capsvl import CapsVLConfig
from .encoders import CoAttention, PhotoEncoder, TextEncoder, VisualEncoder
from .evidence import Focus, Reading, WordEvidence, allowed_for, at_tokens, unit_cells
from .evidence_maps import outline
from .layers import padding_bias, real_tokens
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


def _map_fields(attention: Tensor | None, reading: Reading | None, grid: torch.Size) -> dict[str, Tensor]:
    if attention is None:
        raise ValueError("this model has no co-attention, and so no map: run stage 2 or fine-tune it first")
    heads = attention[:, :, 0, 1:].float()
    if reading is None:
        heads = heads.unflatten(-1, grid)
        return {"grounding": heads.mean(1), "head_grounding": heads, "cross_attention": attention}
    regions = reading.regions
    return {
        "head_grounding": (heads @ regions.weights).float().unflatten(-1, grid),
        "cross_attention": attention,
        "word_weights": torch.zeros_like(reading.words.biases).scatter(1, reading.tokens, reading.focus),
        "region_weights": regions.weights.unflatten(-1, grid),
    }


class CapsVLPreTrainedModel(GridModel):
    config: CapsVLConfig
    base_model_prefix = "capsvl"
    supports_gradient_checkpointing = True
    _supports_sdpa = True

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
        elif isinstance(module, WordEvidence):
            init.normal_(module.token_vectors)
            init.zeros_(module.continues_word)
        elif isinstance(module, AnswerEvidence):
            init.normal_(module.vectors)
        elif isinstance(module, PhotoEncoder) and module.positions is not None:
            init.normal_(module.positions, std=5 * self.config.initializer_range)
        elif isinstance(module, VisualEncoder):
            init.normal_(module.image_token, std=5 * self.config.initializer_range)
        else:
            super()._init_weights(module)


class CapsVLModel(CapsVLPreTrainedModel):
    """The encoders, co-attention and pooler, with no head."""

    def __init__(self, config: CapsVLConfig) -> None:
        super().__init__(config)
        if config.grounding == "evidence":
            self.evidence, self.focus = WordEvidence(config), Focus(config)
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

    def capsule_activations(self, visual_features: Tensor) -> Tensor:
        """`(photos, C, h, w)`"""
        features, grid = visual_features.to(self.dtype), visual_features.shape[2:]
        if self.config.grounding == "evidence":
            features = unit_cells(features).mT.unflatten(-1, grid)
        return self.photo_encoder(features)[..., -1].mT.unflatten(-1, grid)

    @can_return_tuple
    def forward(
        self,
        input_ids: Tensor,
        visual_features: Tensor,
        attention_mask: Tensor | None = None,
        image_index: Tensor | None = None,
        output_grounding: bool = False,
        output_capsules: bool = False,
    ) -> CapsVLOutput:
        """
        Args:
            input_ids, attention_mask: `(questions, tokens)`, padded on the right.
            visual_features: `(photos, channels, h, w)`, each photo once.
            image_index: `(questions,)`, each question's photo. Optional for one photo, or for pairs.
            output_grounding, output_capsules: see `CapsVLOutput`.
        """
        inputs = (input_ids, visual_features, attention_mask, image_index)
        output, reading = self.encode(*inputs, output_grounding, output_capsules, rows=(None, None))
        if reading is None or not output_grounding:
            return output
        grounding = outline(reading.question_map(), reading.photos.grid)
        return replace(output, grounding=grounding, word_grounding=reading.word_maps())

    def encode(
        self,
        input_ids: Tensor,
        visual_features: Tensor,
        attention_mask: Tensor | None,
        image_index: Tensor | None,
        output_grounding: bool,
        output_capsules: bool,
        *,
        rows: tuple[int | None, int | None],
    ) -> tuple[CapsVLOutput, Reading | None]:
        """`forward`, for the heads. `rows` limits the final text and visual streams; answers need one row of each."""
        image_index = self._checked_index(input_ids, visual_features, image_index)
        if input_ids.shape[1] > (limit := self.config.max_position_embeddings):
            raise ValueError(f"a text has {input_ids.shape[1]} tokens; the limit is {limit}")
        features, grid = visual_features.to(self.dtype), visual_features.shape[2:]
        mask = torch.ones_like(input_ids) if attention_mask is None else attention_mask
        real = real_tokens(mask)

        if self.config.grounding == "attention":
            text_bias = padding_bias(mask, self.dtype)
            text_layers = self.text_encoder(input_ids, text_bias, real)
            content = self.photo_encoder(features).index_select(0, image_index)
            positions, guides = self.photo_encoder.positions_on(grid), [states[:, :1] for states in text_layers]
            reading = visual_bias = None
        else:
            vectors, word_number = self.evidence.word_vectors(input_ids, mask)
            with torch.no_grad():
                words = self.evidence.words(vectors)
            phrase = self.evidence.phrase(input_ids, mask, words, self.config.place_tokens)
            text_bias = padding_bias(mask * ~phrase.spent, self.dtype)
            text_layers = self.text_encoder(vectors, text_bias, real)
            photos = self.evidence.photos(features, image_index)
            tokens, log_focus = self.focus(text_layers[-1], words.thing_logits, word_number, mask)
            with torch.no_grad():
                allowed = photos.allowed(phrase, words)
                regions = photos.regions(words.at(tokens), allowed_for(allowed, at_tokens(phrase.narrows, tokens)))
            content = self.photo_encoder(regions.features.to(self.dtype).mT[..., None])
            guides = [at_tokens(states, tokens) for states in text_layers]
            positions = self.focus.place(regions.summary.to(self.dtype)) + guides[0]
            visual_bias = nn.functional.pad(log_focus, (1, 0))[:, None, None]
            states = text_layers[-1][:, 0], guides[-1]
            reading = Reading(vectors, mask, words, photos, regions, tokens, log_focus.exp(), *states, phrase, allowed)

        visual, masks = self.visual_encoder(content, positions, torch.stack(guides, dim=1), visual_bias)
        text, visual, attention = self.co_attention(text_layers[-1], visual, text_bias, visual_bias, rows, real)
        pooled = self.pooler(torch.cat([text[:, 0], visual[:, 0]], dim=-1)).tanh()

        fields = {"text_hidden_state": text, "visual_hidden_state": visual, "pooler_output": pooled}
        if output_grounding:
            fields |= _map_fields(attention, reading, grid)
        if output_capsules and masks is not None:
            masks = masks[:, :, 0] if reading is None else (masks * reading.focus[:, None, :, None]).sum(2)
            fields |= {"capsule_masks": masks, "capsule_activations": self.capsule_activations(features)}
        return CapsVLOutput(**fields), reading


class CapsVLWithAnswers(CapsVLPreTrainedModel):
    """The answer head, which pretraining and question answering share."""

    def __init__(self, config: CapsVLConfig) -> None:
        super().__init__(config)
        self.capsvl = CapsVLModel(config)
        self.answer_head = prediction_head(config, config.num_labels)
        if config.grounding == "evidence":
            self.answer_evidence = AnswerEvidence(config)

    @classmethod
    def from_pretrained(cls, name: Any, *args: Any, **kwargs: Any) -> Any:
        """With a new `id2label`, word evidence also gets the new answers' vectors, by the checkpoint's tokenizer."""
        model = super().from_pretrained(name, *args, **kwargs)
        has_new_answers = "id2label" in kwargs or kwargs.get("ignore_mismatched_sizes")
        if has_new_answers and hasattr(model, "answer_evidence"):
            model.embed_answers(AutoTokenizer.from_pretrained(name, revision=kwargs.get("revision")))
        return model

    @torch.no_grad()
    def embed_answers(self, tokenizer: Any) -> None:
        """Give each answer in `config.id2label` its word's vector, if the model has word evidence."""
        if self.config.grounding == "evidence":
            answers = [self.config.id2label[index] for index in range(self.config.num_labels)]
            token_ids = tokenizer(answers, add_special_tokens=False, padding=True, return_tensors="pt").input_ids
            self.answer_evidence.vectors = self.capsvl.evidence.last_word_vectors(token_ids.to(self.device))

    def set_answers(self, answers: Sequence[str], tokenizer: Any) -> None:
        """Change the vocabulary. An answer that the model already knows keeps its weights, wherever it now stands."""
        self._replace_answers(answers, [self.answer_head])
        self.embed_answers(tokenizer)

    def _answer(
        self,
        *inputs: Any,
        text_rows: int | None,
        labels: Tensor | None,
        evidence_labels: dict[str, Tensor] | None,
        word_maps: bool = True,
    ) -> CapsVLOutput:
        """The base model's output with the answers' `logits`, and the losses of word evidence in `losses`."""
        output, reading = self.capsvl.encode(*inputs, rows=(text_rows, 1))
        logits = self.answer_head(output.pooler_output)
        if reading is None:
            return replace(output, logits=logits, losses={})
        evidence, head, losses = self.capsvl.evidence, self.answer_evidence, {}
        terms, pointed = head(output.pooler_output, evidence, reading)
        logits = logits + terms
        if evidence_labels:
            losses["evidence"] = evidence.loss(reading.photos, **evidence_labels)
        elif self.training:  # DDP needs a gradient for every parameter, if only a zero
            logits = logits + 0 * sum(parameter.sum() for parameter in evidence.parameters())
        if labels is not None:
            losses["pointer"] = head.pointer_loss(pointed, labels, evidence, reading)
        if output.head_grounding is not None:
            grounding = head.shown_map(logits, pointed, evidence, reading)
            output = replace(output, grounding=grounding, word_grounding=reading.word_maps() if word_maps else None)
        return replace(output, logits=logits, losses=losses)


def _finished(output: CapsVLOutput, losses: dict[str, Tensor], **fields: Tensor) -> CapsVLOutput:
    """A head's output: the losses and their sum, without the hidden states."""
    losses = losses | (output.losses or {})
    return replace(
        output,
        loss=torch.stack(list(losses.values())).sum() if losses else None,
        losses=losses or None,
        text_hidden_state=None,
        visual_hidden_state=None,
        pooler_output=None,
        **fields,
    )


class CapsVLForQuestionAnswering(CapsVLWithAnswers):
    """CapsVL with a classifier over the answers in `config.id2label`."""

    _keys_to_ignore_on_load_unexpected = ["matching_head", "word_head", "word_bias"]  # noqa: RUF012

    def __init__(self, config: CapsVLConfig) -> None:
        super().__init__(config)
        self.post_init()

    @can_return_tuple
    def forward(
        self,
        input_ids: Tensor,
        visual_features: Tensor,
        attention_mask: Tensor | None = None,
        image_index: Tensor | None = None,
        labels: Tensor | None = None,
        evidence_labels: dict[str, Tensor] | None = None,
        output_grounding: bool = False,
        output_capsules: bool = False,
        output_word_grounding: bool = True,
    ) -> CapsVLOutput:
        """As `CapsVLModel.forward`, with `labels`: an answer's index for each question (softmax cross-entropy;
        -100 is ignored), or soft scores `(questions, answers)` (binary cross-entropy).

        Word evidence learns only from `evidence_labels`, the arguments of `WordEvidence.loss`. Turning off
        `output_word_grounding` leaves the words' maps out of `output_grounding`, which saves time.
        """
        inputs = (input_ids, visual_features, attention_mask, image_index, output_grounding, output_capsules)
        output = self._answer(
            *inputs, text_rows=1, labels=labels, evidence_labels=evidence_labels, word_maps=output_word_grounding
        )
        assert output.logits is not None
        return _finished(output, {} if labels is None else {"answers": self._loss(output.logits, labels)})

    def _loss(self, logits: Tensor, labels: Tensor) -> Tensor:
        logits = logits.float()
        if labels.ndim == 1:
            # Ignored rows stay in the count, so that splitting a batch among processes changes nothing.
            return mean_cross_entropy(logits, labels, torch.full_like(labels[0], len(labels)))
        if self.config.problem_type == "single_label_classification":
            return nn.functional.cross_entropy(logits, labels / labels.sum(1, keepdim=True).clamp(min=1e-6))
        self.config.problem_type = "multi_label_classification"
        return soft_score_loss(logits, labels)


class CapsVLForPreTraining(CapsVLWithAnswers):
    """CapsVL with the three pretraining heads: masked words, image-text matching and answers."""

    def __init__(self, config: CapsVLConfig) -> None:
        super().__init__(config)
        self.matching_head = nn.Linear(config.hidden_size, 2)
        self.word_head = prediction_head(
            config, config.hidden_size if config.grounding == "attention" else config.word_vector_size
        )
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
        evidence_labels: dict[str, Tensor] | None = None,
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
        inputs = (input_ids, visual_features, attention_mask, image_index, output_grounding, output_capsules)
        if labels is not None and matching_labels is not None:
            labels = labels.masked_fill(matching_labels == 0, IGNORE)
        output = self._answer(*inputs, text_rows=None, labels=labels, evidence_labels=evidence_labels)
        text = output.text_hidden_state
        assert text is not None
        # Picking out the masked words needs their count, which would stall a GPU; there, every word is scored.
        if word_labels is not None and not (self.training and real_tokens(word_labels) is None):
            text, word_labels = text[word_labels != IGNORE], word_labels[word_labels != IGNORE]
        if self.config.grounding == "attention":
            word_logits = self.word_head(text) @ self.capsvl.text_encoder.words.weight.T
        else:
            word_logits = (
                self.word_head(text) * self.config.word_vector_size**-0.5 @ self.capsvl.evidence.token_vectors.T
            )
        tasks = {
            "words": (word_logits + self.word_bias, word_labels),
            "matching": (self.matching_head(output.pooler_output), matching_labels),
            "answers": (output.logits, labels),
        }
        losses = {
            name: mean_cross_entropy(logits.flatten(0, -2), targets.flatten(), (label_counts or {}).get(name))
            for name, (logits, targets) in tasks.items()
            if targets is not None
        }
        return _finished(output, losses, matching_logits=tasks["matching"][0], word_logits=tasks["words"][0])


AutoModel.register(CapsVLConfig, CapsVLModel, exist_ok=True)
AutoModelForPreTraining.register(CapsVLConfig, CapsVLForPreTraining, exist_ok=True)
AutoModelForVisualQuestionAnswering.register(CapsVLConfig, CapsVLForQuestionAnswering, exist_ok=True)
