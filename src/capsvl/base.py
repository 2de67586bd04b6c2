"""What the models of both papers share."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn
from transformers import PreTrainedModel

DENIALS = ("no", "0", "none", "nothing")
"""Answers that deny what their question presupposes."""


class GridModel(PreTrainedModel):
    """A model of questions about photos, which it reads as grids of features."""

    accepts_loss_kwargs = False  # or Trainer leaves the loss unscaled under gradient accumulation

    @classmethod
    def from_pretrained(cls, *args: Any, **kwargs: Any) -> Any:
        """As in transformers, but only from safetensors: a checkpoint is never unpickled."""
        return super().from_pretrained(*args, **kwargs | {"use_safetensors": True})

    def probabilities(self, logits: Tensor) -> Tensor:
        """A model that learned from soft scores judges each answer alone."""
        soft = self.config.problem_type == "multi_label_classification"
        return logits.float().sigmoid() if soft else logits.float().softmax(-1)

    def _checked_index(self, input_ids: Tensor, features: Tensor, image_index: Tensor | None) -> Tensor:
        config = self.config
        if features.ndim != 4 or features.shape[1] != config.visual_feature_size:
            raise ValueError(
                f"visual_features has shape {tuple(features.shape)}, and this model takes (photos, "
                f"{config.visual_feature_size}, h, w) from {config.feature_source or 'its backbone'}"
            )
        if image_index is not None:
            return image_index
        if len(features) not in (1, len(input_ids)):
            raise ValueError(f"pass image_index to pair {len(input_ids)} questions with {len(features)} photos")
        return torch.arange(len(input_ids), device=input_ids.device) % len(features)

    @torch.no_grad()
    def _replace_answers(self, answers: Sequence[str], heads: Sequence[nn.Sequential]) -> None:
        """Give each head a new last layer. A known answer keeps its weights, wherever it now stands."""
        known = {answer: index for index, answer in self.config.id2label.items()}
        kept = [index for index, answer in enumerate(answers) if answer in known]
        rows = [known[answers[index]] for index in kept]
        for head in heads:
            old: Any = head[-1]
            head[-1] = new = type(old)(old.in_features, len(answers), device=self.device, dtype=self.dtype)
            self._init_weights(new)
            new.weight[kept], new.bias[kept] = old.weight[rows], old.bias[rows]
        self.config.update({"id2label": dict(enumerate(answers)), "label2id": {a: i for i, a in enumerate(answers)}})


def soft_score_loss(logits: Tensor, scores: Tensor) -> Tensor:
    """Binary cross-entropy, summed over the answers and averaged over the questions."""
    return nn.functional.binary_cross_entropy_with_logits(logits.float(), scores.float(), reduction="sum") / len(scores)
