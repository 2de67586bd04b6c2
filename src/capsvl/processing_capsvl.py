"""Photos and questions to the model's inputs."""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from transformers import AutoProcessor, BatchFeature, ProcessorMixin

from .configuration_capsvl import CapsVLConfig
from .errors import InputError

MAX_TOKENS = 512
MAX_CHARACTERS = 10_000


class CapsVLProcessor(ProcessorMixin):
    """Pairs a `CapsVLImageProcessor` with the BERT tokenizer."""

    def __init__(self, image_processor: Any = None, tokenizer: Any = None, **kwargs: Any) -> None:
        super().__init__(image_processor, tokenizer)

    @property
    def model_input_names(self) -> list[str]:
        return ["input_ids", "attention_mask", "visual_features", "image_index"]

    def check_text(self, text: str) -> None:
        """Refuse a text that is empty or too long. Nothing is ever cut."""
        if not isinstance(text, str) or not text.strip():
            raise InputError(f"the question {text!r} is empty, or is not text")
        if re.search("[\ud800-\udfff]", text):
            raise InputError(f"the question {text[:40]!a} holds half of a character")
        # No token is shorter than a character, so a short text needs no counting.
        if len(text) > MAX_TOKENS - 2 and (
            len(text) > MAX_CHARACTERS or len(self.tokenizer(text, verbose=False).input_ids) > MAX_TOKENS
        ):
            raise InputError(f"the question {text[:40]!r}... is too long; the limit is {MAX_TOKENS} tokens")

    def caption_ids(self, captions: Sequence[Sequence[str]], max_tokens: int = MAX_TOKENS) -> torch.Tensor:
        """For the caption model: any number of captions for each question, as `(questions, captions, tokens)`."""
        if any(isinstance(group, str) for group in captions):
            raise InputError("pass a list of captions for each question")
        texts = list(dict.fromkeys(text for group in captions for text in group))
        rows = self.tokenizer(texts, truncation=True, max_length=max_tokens + 2).input_ids if texts else []
        tokens = {text: row[1:] for text, row in zip(texts, rows, strict=True)}
        shape = len(captions), max(1, *map(len, captions)), max(map(len, tokens.values()), default=1)
        ids = np.full(shape, self.tokenizer.pad_token_id)
        for question, group in enumerate(captions):
            for number, text in enumerate(group):
                ids[question, number, : len(tokens[text])] = tokens[text]
        return torch.from_numpy(ids)

    def __call__(
        self,
        images: Any = None,
        text: str | Sequence[str] | Sequence[Sequence[str]] | None = None,
        return_tensors: str | None = None,
        **tokenizer_options: Any,
    ) -> BatchFeature:
        """Take one photo with any number of questions, photos and questions in pairs, or a list of questions
        for each photo. Either argument also works alone.
        """
        if images is None and text is None:
            raise InputError("pass images, text or both")
        data: dict[str, Any] = {}
        entries = [] if text is None else [text] if isinstance(text, str) else list(text)
        groups: list[Any] = [entry if isinstance(entry, list | tuple) else [entry] for entry in entries]
        if text is not None:
            questions = [question for group in groups for question in group]
            for question in questions or [""]:
                self.check_text(question)
            if tokenizer_options.get("padding_side") == "left":
                raise InputError("the models read text that is padded on the right")
            options = {"padding": True, "padding_side": "right", "return_token_type_ids": False}
            data |= self.tokenizer(questions, **options | tokenizer_options)
        if images is not None:
            data |= self.image_processor(images)
            photos = len(data["visual_features"])
            if groups and photos not in (1, len(groups)):
                raise InputError(
                    f"cannot pair {photos} photos with {len(groups)} questions: pass one photo, one question for "
                    "each photo, or a list of questions for each photo"
                )
            if groups:
                data["image_index"] = [index % photos for index, group in enumerate(groups) for _ in group]
        return BatchFeature(data, tensor_type=return_tensors)


AutoProcessor.register(CapsVLConfig, CapsVLProcessor, exist_ok=True)
