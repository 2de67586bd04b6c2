"""What is known about a question, for scoring only. Boxes exist nowhere else, so none can reach training."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from ..errors import InputError

Box = tuple[float, float, float, float]
"""`x1, y1, x2, y2` in pixels of the upright photo, `x2` and `y2` exclusive."""

OBJECTS = ("all", "answer", "question")
MAX_PIXELS = 250_000_000


@dataclass(slots=True)
class Reference:
    """Every field but `id` may be absent; the scores that need it are then unavailable."""

    id: str
    photo: str | None = None
    question: str = ""
    answer: str | None = None
    credit: Mapping[str, float] | None = None
    """The score of each acceptable answer, where there are several."""
    human_answers: Sequence[str] | None = None
    answer_type: str | None = None

    width: int | None = None
    height: int | None = None
    boxes: Sequence[Box] | None = None
    """The answer and question objects together. Empty means "none", `None` means "unknown"."""
    answer_boxes: Sequence[Box] | None = None
    question_boxes: Sequence[Box] | None = None
    attention_maps: Sequence[Any] | None = None
    mask: Any = None

    # From here on, as GQA defines them.
    structural: str | None = None
    semantic: str | None = None
    balanced: bool = True
    steps: int | None = None
    group: str | None = None
    entailed: Sequence[str] = ()
    valid: Sequence[str] | None = None
    plausible: Sequence[str] | None = None
    regions: Sequence[Box] | None = None

    def boxes_of(self, objects: str) -> Sequence[Box] | None:
        return self.boxes if objects == "all" else getattr(self, f"{objects}_boxes")


def checked_box(box: Sequence[float]) -> Box:
    if len(box) != 4 or not all(map(math.isfinite, box)):
        raise InputError(f"the box {list(box)} is not four numbers, [x1, y1, x2, y2]")
    x1, y1, x2, y2 = map(float, box)
    if x2 < x1 or y2 < y1:
        raise InputError(f"the box {list(box)} has a negative side; boxes are [x1, y1, x2, y2]")
    return x1, y1, x2, y2


def checked_size(width: float, height: float) -> tuple[int, int]:
    if not (width >= 1 and height >= 1 and width * height <= MAX_PIXELS and width % 1 == height % 1 == 0):
        raise InputError(f"{width} x {height} is not a photo's size: whole pixels, {MAX_PIXELS:,} at most")
    return int(width), int(height)
