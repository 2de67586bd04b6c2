"""Question-relevant captions that aid the answer (Wu, Hu and Mooney, 2019)."""

import copy
import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, nn
from transformers import AutoModel, AutoModelForVisualQuestionAnswering
from transformers import initialization as init
from transformers.utils import can_return_tuple

from .base import GridModel
from .caption_network import AnswerLayer, CaptionNetwork
from .captioner import Captioner
from .configuration_captions import CaptionVQAConfig
from .outputs import CaptionVQAOutput


class CaptionVQAModel(GridModel):
    """Answers from `config.id2label`, with the help of captions that it writes about what the question concerns."""

    config: CaptionVQAConfig
    base_model_prefix = "caption_vqa"

    def __init__(self, config: CaptionVQAConfig) -> None:
        super().__init__(config)
        self.members: Any = nn.ModuleList(CaptionNetwork(config) for _ in range(config.num_members))
        self.post_init()

    @torch.no_grad()
    def _init_weights(self, module: nn.Module) -> None:
        if isinstance(module, nn.Linear | nn.GRU | nn.LSTMCell):
            for parameter in module.parameters():
                if parameter.ndim == 2:
                    init.normal_(parameter, std=parameter.shape[1] ** -0.5)
                else:
                    init.constant_(parameter, -math.log(len(parameter)) if isinstance(module, AnswerLayer) else 0)
        elif isinstance(module, nn.Embedding):
            init.normal_(module.weight, std=0.5)
        elif isinstance(module, Captioner):
            init.copy_(module.tokens, torch.arange(len(module.tokens)))
            init.zeros_(module.is_thing)
        else:
            super()._init_weights(module)

    def get_input_embeddings(self) -> nn.Module:
        return self.members[0].words

    def set_answers(self, answers: Sequence[str], tokenizer: Any = None) -> None:
        """Change the vocabulary. An answer that the model already knows keeps its weights."""
        self._replace_answers(answers, [member.classifier for member in self.members])

    @classmethod
    def ensemble(cls, models: Sequence["CaptionVQAModel"]) -> "CaptionVQAModel":
        """One model, which can be saved, that averages these models' logits and maps.

        Each member reads captions of its own, and the first one's are returned.
        """
        settings = [model.config.to_diff_dict() | {"num_members": 0, "transformers_version": ""} for model in models]
        for other in settings[1:]:
            if different := [name for name in other | settings[0] if other.get(name) != settings[0].get(name)]:
                raise ValueError(f"the members of an ensemble must have one configuration, and {different[0]} differs")
        members = nn.ModuleList(member for model in models for member in model.members)
        config = copy.deepcopy(models[0].config)
        config.num_members = len(members)
        whole = cls(config)
        whole.members.load_state_dict(members.state_dict())
        return whole.eval()

    def _inputs(self, ids: Tensor, features: Tensor, mask: Tensor | None, index: Tensor | None) -> tuple[Tensor, ...]:
        mask = torch.ones_like(ids) if mask is None else mask
        return ids, mask, features.to(self.dtype), self._checked_index(ids, features, index)

    @torch.no_grad()
    def write_captions(
        self,
        input_ids: Tensor,
        visual_features: Tensor,
        attention_mask: Tensor | None = None,
        image_index: Tensor | None = None,
        decoding: str = "greedy",
        count: int | None = None,
        seed: int | None = None,
    ) -> Tensor:
        """Token ids, `(questions, captions, tokens)`, for the tokenizer's `batch_decode`. They are not steered.

        Args:
            decoding: `greedy` writes one caption; `sample` and `beam` write `count`, by default `num_captions`;
                `mixed` writes the greedy one and samples the rest.
            seed: fixes the samples, whatever else is in the batch.
        """
        if self.config.captions == "none":
            raise ValueError("this model is Up-Down alone, and has no captioner")
        if decoding not in ("greedy", "sample", "beam", "mixed"):
            raise ValueError(f"decoding is {decoding!r}, and must be greedy, sample, beam or mixed")
        member = self.members[0]
        *_, described = member.attend(*self._inputs(input_ids, visual_features, attention_mask, image_index))
        return member.write(described, decoding, count or self.config.num_captions, seed)

    @can_return_tuple
    def forward(
        self,
        input_ids: Tensor,
        visual_features: Tensor,
        attention_mask: Tensor | None = None,
        image_index: Tensor | None = None,
        caption_ids: Tensor | None = None,
        labels: Tensor | None = None,
        caption_labels: Tensor | None = None,
        output_grounding: bool = False,
    ) -> CaptionVQAOutput:
        """The first four arguments are as for `CapsVLModel`.

        Args:
            caption_ids: `(questions, captions, tokens)` to read, from `CapsVLProcessor.caption_ids`. Without them the
                model writes its own, and in evaluation always the same ones.
            labels: soft scores, `(questions, answers)`.
            caption_labels: human captions, laid out as `caption_ids`, for the captioner to learn from. Choosing one
                takes gradients, so it cannot run under `torch.no_grad`.
        """
        inputs = self._inputs(input_ids, visual_features, attention_mask, image_index)
        outputs = [member(inputs, caption_ids, labels, caption_labels) for member in self.members]

        def mean(parts: Sequence[Any], name: str) -> Tensor:
            return torch.stack([part[name] for part in parts]).mean(0)

        losses = {name: mean([output.losses for output in outputs], name) for name in outputs[0].losses}
        weights = {"answers": 1, "captions": self.config.caption_loss_weight}
        return replace(
            outputs[0],
            logits=mean(outputs, "logits"),
            loss=torch.stack([weights[name] * value for name, value in losses.items()]).sum() if losses else None,
            losses=losses or None,
            **{n: mean(outputs, n) if output_grounding else None for n in ("grounding", "unadjusted_grounding")},
        )


AutoModel.register(CaptionVQAConfig, CaptionVQAModel, exist_ok=True)
AutoModelForVisualQuestionAnswering.register(CaptionVQAConfig, CaptionVQAModel, exist_ok=True)
