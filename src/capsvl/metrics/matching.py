"""Count how detections match true boxes, under either protocol and at any threshold."""

from array import array
from collections import defaultdict
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from .maps import Located, Point
from .reference import Box

RULES = ("overlap", "iou")
THRESHOLD = 0.5
PUBLISHED_EPSILON = 1e-8

Pair = tuple[float, int, int]


def is_hit(point: Point, boxes: Sequence[Box]) -> bool:
    x, y = point
    return any(x1 <= x < x2 and y1 <= y < y2 for x1, y1, x2, y2 in boxes)


def intersecting_pairs(detections: Sequence[Sequence[int]], boxes: Sequence[Box]) -> tuple[list[Pair], list[Pair]]:
    """`(value, true box, detection)` for every pair that intersects, by overlap and by IoU."""
    overlaps, ious = [], []
    for g, (x1, y1, x2, y2) in enumerate(sorted(boxes)):  # sorted, so that ties ignore the boxes' order
        area = (x2 - x1) * (y2 - y1)
        for d, (left, top, right, bottom) in enumerate(detections):
            if left < x2 and x1 < right and top < y2 and y1 < bottom:
                shared = (min(x2, right) - max(x1, left)) * (min(y2, bottom) - max(y1, top))
                if shared > 0:
                    overlaps.append((shared / area, g, d))
                    ious.append((shared / (area + (right - left) * (bottom - top) - shared), g, d))
    return overlaps, ious


def one_to_one(pairs: list[Pair]) -> list[Pair]:
    """Match greedily by descending value. The matches at any threshold are the kept pairs that reach it."""
    kept, boxes, detections = [], set(), set()
    for pair in sorted(pairs, key=lambda pair: -pair[0]):
        if pair[1] not in boxes and pair[2] not in detections:
            kept.append(pair)
            boxes.add(pair[1])
            detections.add(pair[2])
    return kept


class Tally:
    """A few numbers for each scored question: enough for every score, and never the map."""

    def __init__(self, strict: bool) -> None:
        self.strict = strict
        self.sizes = array("d")  # true boxes, detections, hit
        self.points = array("d")
        self.values = {rule: array("d") for rule in RULES}
        self.questions = {rule: array("q") for rule in RULES}

    def add(self, located: Located, boxes: Sequence[Box]) -> None:
        question = len(self.sizes) // 3
        self.sizes.extend((len(boxes), len(located.boxes), is_hit(located.point, boxes)))
        self.points.extend(located.point)
        for rule, pairs in zip(RULES, intersecting_pairs(located.boxes, boxes), strict=True):
            for value, _, _ in one_to_one(pairs) if self.strict and len(pairs) > 1 else pairs:
                self.values[rule].append(value)
                self.questions[rule].append(question)

    def counts(self, threshold: float = THRESHOLD) -> NDArray:
        """For each question: hit, has boxes, then true positives, false positives and misses under each rule."""
        boxes, detections, hits = np.array(self.sizes).reshape(-1, 3).T
        columns = [hits, boxes > 0]
        for rule in RULES:
            matched = np.array(self.questions[rule], dtype=int)[np.array(self.values[rule]) >= threshold]
            tp = np.bincount(matched, minlength=len(boxes))
            columns += [tp, np.maximum(detections - tp, 0), boxes - tp]
        return np.column_stack(columns)

    def scores(self, total: NDArray) -> dict[str, float | None]:
        """Turn summed `counts` into fractions."""
        hits, pointed, *matches = total.tolist()
        epsilon = 0 if self.strict else PUBLISHED_EPSILON
        scores = {"pointing": hits / pointed if pointed else None}
        for rule, (tp, fp, fn) in zip(RULES, (matches[:3], matches[3:]), strict=True):
            precision = tp / (tp + fp + epsilon) if tp else 0.0
            recall = tp / (tp + fn + epsilon) if tp else 0.0
            f1 = 2 * precision * recall / (precision + recall + epsilon) if tp else 0.0
            for name, value in (("precision", precision), ("recall", recall), ("f1", f1)):
                scores[f"{rule}_{name}"] = value if pointed else None
        return scores

    def swap_margins(self, photos: Sequence[str], boxes: Sequence[Sequence[Box]]) -> dict[int, float]:
        """Each question's hit, less its mean hit with the maps of its photo's questions about other boxes."""
        points = list(zip(self.points[::2], self.points[1::2], strict=True))
        groups: dict[str, dict[frozenset[Box], list[int]]] = defaultdict(lambda: defaultdict(list))
        for question, (photo, own) in enumerate(zip(photos, boxes, strict=True)):
            if own:
                groups[photo][frozenset(own)].append(question)
        margins = {}
        for by_boxes in groups.values():
            for target, questions in by_boxes.items():
                partners = [q for other, group in by_boxes.items() if other != target for q in group]
                if partners:
                    chance = sum(is_hit(points[q], boxes[questions[0]]) for q in partners) / len(partners)
                    margins.update({q: self.sizes[3 * q + 2] - chance for q in questions})
        return margins
