"""The transformers pipeline task. Importing `capsvl` registers it."""

import copy
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import torch
from transformers import AutoModelForVisualQuestionAnswering
from transformers.pipelines import PIPELINE_REGISTRY, Pipeline

from . import STARTER_CHECKPOINT
from .errors import InputError
from .hardware import native_dtype
from .predictor import Prediction, Predictor
from .streaming import Job, answer_stream

TASK = "grounded-vqa"


def _is_many(value: Any) -> bool:
    """A path, a PIL image, a row, and an array of two or three axes are each one thing."""
    is_collection = isinstance(value, Iterable | torch.utils.data.Dataset) and not isinstance(
        value, str | bytes | Mapping
    )
    return is_collection and (getattr(value, "ndim", 1) not in (2, 3) or hasattr(value, "iterrows"))


def _pairs(image: Any, question: Any) -> Iterable[Any]:
    if question is None:
        if hasattr(image, "iterrows"):
            return (row.to_dict() for _, row in image.iterrows())
        if isinstance(image, torch.utils.data.Dataset) and not isinstance(image, Iterable):
            return (image[index] for index in range(len(image)))  # type: ignore[arg-type]
        return image if _is_many(image) else [image]
    if _is_many(question):
        question = list(question)
    if not (_is_many(image) and _is_many(question)):
        return (
            (i, q)
            for i in (image if _is_many(image) else [image])
            for q in (question if _is_many(question) else [question])
        )
    images, questions = list(image), list(question)
    if len(images) not in (1, len(questions)):
        raise InputError(
            f"cannot pair {len(images)} photos with {len(questions)} questions: pass one photo, one question, as many "
            "of each, or rows of {'image': ..., 'question': ...}"
        )
    return ((images[index % len(images)], text) for index, text in enumerate(questions))


class GroundedVQAPipeline(Pipeline):
    """Answers questions about photos, with the map and the boxes of the evidence."""

    _load_processor = True
    _load_image_processor = _load_video_processor = _load_feature_extractor = _load_tokenizer = False

    def _sanitize_parameters(self, **options: Any) -> tuple[dict, dict, dict]:
        if unknown := options.keys() - {"readout", "float32", "int8", "top_k", "words"}:
            raise TypeError(f"unknown option {min(unknown)!r}")
        forward = {name: options.pop(name) for name in ("readout", "float32", "int8") if name in options}
        return {}, forward, options

    def __call__(self, image: Any, question: Any = None, **options: Any) -> Any:
        """
        Args:
            image: a path, a PIL image or an array, or a list of them. Without `question`: a row with `image` and
                `question`, or a list, a data set or a generator of such rows.
            question: one, or a list. One photo or one question goes with each of the other; lists go in pairs.
            top_k: how many `answers` to give (5).
            words: also give each word's map, or from a caption model each caption word's weight.
            readout, float32, int8: as on the command line.

        Returns:
            A result for a single question, a list for lists, and an iterator for anything else. A result has
            `question`, `answer`, `score`, `answers`, `map` and `boxes`, and from a caption model `caption`. Among
            several, one that failed has `error` in their place; a single one raises it.
        """
        _, forward, shaping = self._sanitize_parameters(**options)
        predictor = copy.copy(self._predictor(**self._forward_params | forward))
        predictor.wants_word_maps = bool((self._postprocess_params | shaping).get("words"))
        outcomes = self._forward(map(self.preprocess, _pairs(image, question)), predictor)
        results = (self.postprocess(outcome, predictor, **self._postprocess_params | shaping) for outcome in outcomes)
        if not _is_many(image) and not _is_many(question):
            (result,) = results
            if "error" in result:
                raise InputError(result["error"])
            return result
        return list(results) if question is not None or isinstance(image, list | tuple) else results

    def _predictor(self, readout: str | None = None, float32: bool = False, int8: bool = False) -> Predictor:
        """Laying a large model out for speed takes a while, so it is kept until the options or the weights change."""
        dtype = torch.float32 if float32 else native_dtype(self.device)
        # A fused optimiser leaves no other trace than the values, so each parameter's first few stand for it.
        weights = torch.cat([w.detach().flatten()[:64].float() for w in self.model.parameters()])
        answers = tuple(self.model.config.id2label.values())
        key = (readout, dtype, int8, self.model.device, answers, weights.cpu().numpy().tobytes())
        kept_key, kept = getattr(self, "_kept", (None, None))
        if kept is None or kept_key != key or kept.network is kept.model or kept.model is not self.model:
            self._kept = (key, Predictor(self.model, self.processor, readout, dtype, int8))
        self.processor.image_processor.to(self.model.device, dtype)
        return self._kept[1]

    def preprocess(self, row: Any) -> Job | InputError:
        if isinstance(row, Mapping) and {"image", "question"} <= row.keys():
            return row["image"], row["question"]
        if isinstance(row, tuple) and len(row) == 2:
            return row
        return InputError("pass a question, or rows that have both 'image' and 'question'")

    def _forward(self, jobs: Iterable[Job | InputError], predictor: Predictor) -> Iterator[Prediction | InputError]:
        """Takes the whole stream, not a row, so that questions share their photo's work."""
        return (outcome for _, outcome in answer_stream(predictor, enumerate(jobs)))

    def postprocess(
        self, outcome: Prediction | InputError, predictor: Predictor, top_k: int = 5, words: bool = False
    ) -> dict[str, Any]:
        if isinstance(outcome, InputError):
            return {"error": str(outcome)}
        result = {name: value for name, value in outcome.record("").items() if name != "id"}
        result["answers"] = [
            {"answer": a, "score": round(s, 4)} for a, s in predictor.top_answers(outcome, top_k).items()
        ]
        if words and outcome.caption is not None:
            result["caption_words"] = [{"word": word, "weight": weight} for word, weight in outcome.caption_words]
        elif words:
            result["words"] = [{"word": word, "map": grid.tolist()} for word, grid in predictor.words(outcome)]
        return result


PIPELINE_REGISTRY.register_pipeline(
    TASK,
    GroundedVQAPipeline,
    AutoModelForVisualQuestionAnswering,
    {"model": (STARTER_CHECKPOINT, "main")},
    type="multimodal",
)
