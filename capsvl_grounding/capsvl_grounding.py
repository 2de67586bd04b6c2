"""The `evaluate` face of `capsvl.metrics.score_grounding`."""

import json
from collections.abc import Iterable
from typing import Any

import datasets
import evaluate

from capsvl.metrics.grounding import checked_pairs, score_grounding

DESCRIPTION = "How well maps point at and cover the objects that questions are about: pointing, overlap and IoU."
CITATION = """@inproceedings{khan2022weakly,
  title={Weakly Supervised Grounding for VQA in Vision-Language Transformers},
  author={Khan, Aisha Urooj and Kuehne, Hilde and Gan, Chuang and Da Vitoria Lobo, Niels and Shah, Mubarak},
  booktitle={European Conference on Computer Vision},
  year={2022}
}"""


class CapsVLGrounding(evaluate.Metric):
    def _info(self) -> evaluate.MetricInfo:
        grid = datasets.List(datasets.List(datasets.Value("float64")))
        # A reference's fields are optional, which `evaluate` does not allow, so it travels as JSON.
        return evaluate.MetricInfo(
            description=DESCRIPTION,
            citation=CITATION,
            inputs_description=score_grounding.__doc__,
            features=datasets.Features({"predictions": datasets.List(grid), "references": datasets.Value("string")}),
        )

    def add_batch(self, *, predictions: Iterable[Any], references: Iterable[Any]) -> None:
        """Add maps and their references. They are checked here, since Arrow's errors name no item."""
        pairs = list(checked_pairs(predictions, references))
        super().add_batch(
            predictions=[heads.tolist() for heads, _ in pairs],
            references=[json.dumps(fields, default=lambda grid: grid.tolist()) for _, fields in pairs],
        )

    def add(self, *, prediction: Any = None, reference: Any = None, **plural: Any) -> None:
        """Add one map and its reference."""
        self.add_batch(
            predictions=[plural.get("predictions", prediction)], references=[plural.get("references", reference)]
        )

    def _compute(self, predictions: Iterable[Any], references: Iterable[Any], **options: Any) -> dict[str, Any]:
        return score_grounding(predictions, map(json.loads, references), **options)
