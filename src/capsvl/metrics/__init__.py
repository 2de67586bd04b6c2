"""Arrays in, numbers out. Nothing here imports a model. A score whose input is absent is `None`."""

from .gqa import gqa_grounding, score_gqa
from .grounding import score_grounding
from .human_attention import earth_movers_distance, rank_correlation
from .maps import detect_boxes
from .reference import Reference
from .scorecard import score_predictions
from .vqa import normalize_answer, vqa_accuracy

__all__ = [
    "Reference",
    "detect_boxes",
    "earth_movers_distance",
    "gqa_grounding",
    "normalize_answer",
    "rank_correlation",
    "score_gqa",
    "score_grounding",
    "score_predictions",
    "vqa_accuracy",
]
