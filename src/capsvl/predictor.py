"""The one inference path, under evaluation and the command line."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch

from .configuration_capsvl import CapsVLConfig
from .configuration_captions import CaptionVQAConfig
from .errors import InputError
from .fast_inference import twin
from .hardware import best_device, native_dtype
from .image_processing_capsvl import GQA_SPATIAL
from .metrics.maps import detect_boxes
from .modeling_capsvl import CapsVLForQuestionAnswering
from .modeling_captions import CaptionVQAModel
from .packed_layers import can_pack
from .photos import open_photo
from .processing_capsvl import CapsVLProcessor
from .readouts import check_readout, read_out

MODELS: dict[Any, Any] = {CapsVLConfig: CapsVLForQuestionAnswering, CaptionVQAConfig: CaptionVQAModel}
QUESTIONS_AT_ONCE = 128
WIDE_MODEL = 384  # below this hidden size, lower precision saves less than its casts cost


@dataclass
class Prediction:
    """`map` has its peak at 1, and is rounded as it will be written, so that its boxes are a scorer's boxes."""

    question: str
    answer: str
    score: float
    map: np.ndarray
    probabilities: np.ndarray
    size: tuple[int, int] | None
    """The upright photo's width and height, without which there are no boxes."""
    word_maps: np.ndarray | None = None
    """`(tokens, rows, columns)`, from a model with word evidence. `Predictor.words` names them."""
    caption: str | None = None
    caption_words: Sequence[tuple[str, float]] = ()
    """Each word of the caption, with how much the answer heeded it."""

    def record(self, id: str) -> dict[str, Any]:
        """The line that `capsvl predict` writes and `capsvl score` reads."""
        return {
            "id": id,
            "question": self.question,
            "answer": self.answer,
            "score": round(self.score, 4),
            "map": self.map.tolist(),
            "boxes": detect_boxes(self.map, *self.size) if self.size else None,
        } | ({} if self.caption is None else {"caption": self.caption})


def questions_at_once(device: torch.device, width: int) -> int:
    """On a CPU, a wide model is faster with batches that stay in the cache."""
    return QUESTIONS_AT_ONCE // 4 if device.type == "cpu" and width >= WIDE_MODEL else QUESTIONS_AT_ONCE


def rounded_map(grid: np.ndarray) -> np.ndarray:
    grid = grid.astype(np.float64)
    return (grid / (grid.max() or 1)).round(4)


def load_config(checkpoint: str) -> Any:
    settings, _ = CapsVLConfig.get_config_dict(checkpoint)
    for kind in MODELS:
        if settings.get("model_type") == kind.model_type:
            return kind.from_pretrained(checkpoint)
    raise InputError(f"{checkpoint} is not a CapsVL checkpoint")


def load_processor(checkpoint: str, backbone: str | None = None) -> CapsVLProcessor:
    """A checkpoint's processor. `backbone` may name a local copy of its backbone, but not another one."""
    try:
        processor = CapsVLProcessor.from_pretrained(checkpoint)
    except (OSError, ValueError) as error:
        raise InputError(f"{checkpoint} is not a CapsVL checkpoint: {error}") from error
    images = processor.image_processor
    if backbone not in (None, images.backbone):
        if not Path(str(backbone)).is_dir() or images.backbone == GQA_SPATIAL:
            raise InputError(f"{checkpoint} learned from the features of {images.backbone}, and refuses {backbone}'s")
        images.backbone = str(Path(str(backbone)).resolve())
    return processor


class Predictor:
    """Answers questions about photos, with the photo work done once for each photo."""

    wants_word_maps = False

    def __init__(
        self,
        model: Any,
        processor: CapsVLProcessor,
        readout: str | None = None,
        dtype: torch.dtype = torch.float32,
        int8: bool = False,
    ) -> None:
        check_readout(readout, model.config)
        self.model, self.processor, self.readout, self.dtype = model.eval(), processor, readout, dtype
        processor.image_processor.to(model.device, dtype)
        self.autocasts = dtype != torch.float32 and (int8 or model.config.hidden_size >= WIDE_MODEL)
        if int8 and not (
            can_pack(model.device, dtype) and isinstance(model.config, CapsVLConfig) and readout != "gradcam"
        ):
            raise InputError("int8 needs a CapsVL model, a CPU that runs bfloat16, and a readout other than gradcam")
        self.network = twin(model, dtype, int8) if self.autocasts and readout != "gradcam" else model

    @classmethod
    def load(
        cls,
        checkpoint: str,
        readout: str | None = None,
        backbone: str | None = None,
        float32: bool = False,
        int8: bool = False,
    ) -> "Predictor":
        """Load onto the best device, at a precision that it runs natively unless `float32` is set."""
        processor, config, device = load_processor(checkpoint, backbone), load_config(checkpoint), best_device()
        if isinstance(config, CapsVLConfig) and not config.use_co_attention:
            raise InputError(f"{checkpoint} has had only the first stage of pretraining, so it has no map")
        model = MODELS[type(config)].from_pretrained(checkpoint, config=config, dtype=torch.float32).to(device)
        return cls(model, processor, readout, torch.float32 if float32 else native_dtype(device), int8)

    def from_features(
        self,
        features: torch.Tensor,
        questions: Sequence[str],
        image_index: Sequence[int],
        sizes: Sequence[tuple[int, int]] | None = None,
        captions: Sequence[Sequence[str]] | None = None,
    ) -> list[Prediction]:
        """`image_index` gives each question's place in `features`, and in the photos' `sizes` and `captions`.

        A caption model reads those captions in place of its own.
        """
        device, config = self.model.device, self.model.config
        predictions: list[Prediction] = []

        at_once = questions_at_once(device, config.hidden_size)
        for start in range(0, len(questions), at_once):
            texts = questions[start : start + at_once]
            photos, index = torch.tensor(image_index[start : start + len(texts)]).unique(return_inverse=True)
            inputs = self.processor(text=texts, return_tensors="pt")
            inputs.update(visual_features=features[photos].float(), image_index=index)
            options = {"output_word_grounding": self.wants_word_maps} if "evidence" in config.readouts else {}
            if captions is not None:
                given = [captions[photo] for photo in photos[index].tolist()]
                inputs["caption_ids"] = self.processor.caption_ids(given, config.max_caption_tokens)
            with torch.autocast(device.type, torch.bfloat16, enabled=self.autocasts):
                output, maps = read_out(self.network, inputs.to(device), self.readout, **options)
            probabilities = self.model.probabilities(output.logits.detach()).cpu().numpy()
            for text, scores, grid, more in zip(
                texts, probabilities, maps.detach().cpu().numpy(), self._explanations(output), strict=True
            ):
                answer = config.id2label[int(scores.argmax())]
                size = sizes[image_index[len(predictions)]] if sizes else None
                predictions.append(
                    Prediction(text, answer, float(scores.max()), rounded_map(grid), scores, size, **more)
                )
        return predictions

    def _explanations(self, output: Any) -> list[dict[str, Any]]:
        """Each question's word maps or caption, if the model gave them."""
        if "word_grounding" in output:
            return [{"word_maps": maps} for maps in output.word_grounding.cpu().numpy()]
        if "caption_ids" in output:
            return list(map(self._caption, output.caption_ids[:, 0].tolist(), output.word_weights[:, 0].tolist()))
        return [{}] * len(output.logits)

    def _caption(self, ids: list[int], weights: list[float]) -> dict[str, Any]:
        tokenizer, config = self.processor.tokenizer, self.model.config
        count = sum(token not in (config.pad_token_id, config.eos_token_id) for token in ids)
        words: list[tuple[str, float]] = []
        for token, weight in zip(tokenizer.convert_ids_to_tokens(ids[:count]), weights, strict=False):
            start, first_weight = words.pop() if words and token.startswith("##") else ("", 0.0)
            words.append((start + token.removeprefix("##"), round(max(weight, first_weight), 4)))
        return {"caption": tokenizer.clean_up_tokenization(" ".join(word for word, _ in words)), "caption_words": words}

    def top_answers(self, prediction: Prediction, count: int) -> dict[str, float]:
        best = np.argsort(-prediction.probabilities, kind="stable")[:count]
        return {self.model.config.id2label[int(index)]: float(prediction.probabilities[index]) for index in best}

    def words(self, prediction: Prediction) -> list[tuple[str, np.ndarray]]:
        """Each word of the question as it was written, with its map. Needs word evidence and `wants_word_maps`."""
        if prediction.word_maps is None:
            return []
        encoding = self.processor.tokenizer(prediction.question)
        numbers = dict.fromkeys(number for number in encoding.word_ids() if number is not None)
        words = [
            (prediction.question[slice(*encoding.word_to_chars(n))], encoding.word_to_tokens(n).start) for n in numbers
        ]
        return [(word, rounded_map(prediction.word_maps[token])) for word, token in words if word.isalnum()]

    def __call__(self, photo: Any, questions: Sequence[str]) -> list[Prediction]:
        """Answer questions about one photo: a path, a PIL image or an array."""
        photo = open_photo(photo)
        features = self.processor.image_processor(photo).visual_features
        return self.from_features(features, questions, [0] * len(questions), [photo.size])
