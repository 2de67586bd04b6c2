"""Every grounding score, streamed: one implementation under the function, the `evaluate` module and the command."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from functools import lru_cache
from itertools import zip_longest
from typing import Any

import numpy as np

from ..errors import InputError, naming
from . import bootstrap
from .human_attention import earth_movers_distance, rank_correlation, to_common_grid
from .maps import Grid, Located, as_heads, centre_map, locate
from .matching import Tally
from .reference import OBJECTS, Reference, checked_box, checked_size

PROTOCOLS = ("strict", "published")
THRESHOLDS = [step / 20 for step in range(1, 20)]
FIXED_MAPS = {"centre": centre_map(), "constant": np.ones((1, 1))}


@lru_cache(maxsize=16384)
def _locate_fixed(name: str, width: int, height: int) -> Located:
    return locate(FIXED_MAPS[name], width, height)


class GroundingScorer:
    """Scores maps one at a time. With `details`, it also scores each head and the rows that use no model."""

    def __init__(
        self, protocol: str = "strict", objects: str = "all", details: bool = False, random: bool = False, seed: int = 0
    ) -> None:
        for name, value, choices in (("protocol", protocol, PROTOCOLS), ("objects", objects, OBJECTS)):
            if value not in choices:
                raise InputError(f"{name} is {value!r}; choose from {', '.join(choices)}")
        self.strict, self.objects, self.details, self.seed = protocol == "strict", objects, details, seed
        self.baselines = [*(FIXED_MAPS if details else []), *(["random"] if random else [])]
        self.rows = {name: Tally(self.strict) for name in ["model", *self.baselines]}
        self.heads: list[Tally] = []
        self.scored: list[Reference] = []
        self.skipped = 0
        # metric -> row -> a value for each question, and metric -> those questions' photos
        self.human: dict[str, dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
        self.human_photos: dict[str, list[str]] = defaultdict(list)

    def add(self, heads: Grid, reference: Reference) -> None:
        """Score one map, as `as_heads` returns it."""
        grids = {"model": heads.mean(axis=0) if len(heads) > 1 else heads[0], **FIXED_MAPS}
        if "random" in self.rows:
            grids["random"] = self._rng(reference).random(heads.shape[1:])
        self._compare_with_people(grids, reference)

        boxes, width, height = reference.boxes_of(self.objects), reference.width, reference.height
        if boxes is None or width is None or height is None or (self.strict and not boxes):
            self.skipped += 1
            return
        each_head = len(heads) > 1 and (self.details or not self.strict)
        by_head = [locate(head, width, height) for head in heads] if each_head else []
        for name, tally in self.rows.items():
            located = _locate_fixed(name, width, height) if name in FIXED_MAPS else locate(grids[name], width, height)
            if name == "model" and by_head and not self.strict:
                x, y = np.mean([head.point for head in by_head], axis=0)
                located = Located(located.boxes, (x, y))
            tally.add(located, boxes)
        if self.details:
            if not self.scored:
                self.heads = [Tally(self.strict) for _ in by_head]
            if len(by_head) != len(self.heads):
                raise InputError(f"the map has {len(heads)} head(s), and earlier maps have {len(self.heads) or 1}")
            for tally, located in zip(self.heads, by_head, strict=True):
                tally.add(located, boxes)
        self.scored.append(reference)

    def _rng(self, reference: Reference) -> np.random.Generator:
        return np.random.default_rng([self.seed, *reference.id.encode()])

    def _compare_with_people(self, grids: Mapping[str, Grid], reference: Reference) -> None:
        if reference.attention_maps:
            self.human_photos["rank_correlation"].append(reference.photo or reference.id)
            for name in self.rows:
                rng = None if self.strict else self._rng(reference).spawn(1)[0]
                value = rank_correlation(grids[name], reference.attention_maps, rng)
                self.human["rank_correlation"][name].append(value)
        if reference.mask is not None:
            self.human_photos["emd"].append(reference.photo or reference.id)
            for name in self.rows:
                self.human["emd"][name].append(earth_movers_distance(grids[name], reference.mask))

    def _row(self, name: str) -> dict[str, Any]:
        tally, photos = self.rows[name], [reference.photo or reference.id for reference in self.scored]
        counts = tally.counts()
        row: dict[str, Any] = tally.scores(counts.sum(axis=0))
        means = {metric: (rows[name], self.human_photos[metric]) for metric, rows in self.human.items()}
        if self.details:
            margins = tally.swap_margins(photos, [r.boxes_of(self.objects) or () for r in self.scored])
            means["swap_margin"] = (list(margins.values()), [photos[question] for question in margins])
            row["intervals"] = bootstrap.intervals(counts, photos, tally.scores, self.seed) | {
                metric: bootstrap.mean_interval(*sample, self.seed) for metric, sample in means.items()
            }
            row["by_threshold"] = {f"{t:.2f}": tally.scores(tally.counts(t).sum(axis=0)) for t in THRESHOLDS}
            for kind in ("structural", "semantic"):
                types = np.array([getattr(reference, kind) or "" for reference in self.scored], dtype=str)
                row[f"by_{kind}_type"] = {
                    value: {**tally.scores(counts[types == value].sum(axis=0)), "count": int((types == value).sum())}
                    for value in np.unique(types).tolist()
                    if value
                }
        return row | {metric: bootstrap.mean(values) for metric, (values, _) in means.items()}

    def result(self) -> dict[str, Any]:
        result = self._row("model") | {"questions_scored": len(self.scored), "questions_skipped": self.skipped}
        if self.details:
            result["by_head"] = [tally.scores(tally.counts().sum(axis=0)) for tally in self.heads]
        return result | {name: self._row(name) for name in self.baselines}


def checked_reference(fields: Mapping[str, Any]) -> dict[str, Any]:
    """Check a reference given as a mapping. Return every field that scoring reads, with `None` for the absent."""
    checked = {name: fields.get(name) for name in ("id", "photo", "structural", "semantic")}
    checked = {name: None if value is None else str(value) for name, value in checked.items()}
    for name in ("boxes", "answer_boxes", "question_boxes"):
        checked[name] = None if fields.get(name) is None else [checked_box(box) for box in fields[name]]
    if checked["boxes"] is None and (checked["answer_boxes"], checked["question_boxes"]) != (None, None):
        checked["boxes"] = list(dict.fromkeys((checked["answer_boxes"] or []) + (checked["question_boxes"] or [])))
    maps, mask = fields.get("attention_maps"), fields.get("mask")
    if checked["boxes"] is None and maps is None and mask is None:
        raise InputError("the reference has none of 'boxes', 'attention_maps' and 'mask'")
    size = (None, None) if checked["boxes"] is None else checked_size(fields["width"], fields["height"])
    return checked | {
        "width": size[0],
        "height": size[1],
        "attention_maps": None if maps is None else [to_common_grid(grid) for grid in maps],
        "mask": None if mask is None else to_common_grid(mask),
    }


def checked_pairs(predictions: Iterable[Any], references: Iterable[Any]) -> Iterable[tuple[Grid, dict[str, Any]]]:
    """Pair maps with references by position, and check both."""
    end: Any = object()
    for index, (prediction, fields) in enumerate(zip_longest(predictions, references, fillvalue=end)):
        if prediction is end or fields is end:
            raise InputError(f"item {index}: there are more {'references' if prediction is end else 'predictions'}")
        has_id = isinstance(fields, Mapping) and fields.get("id") is not None
        with naming(f"item {index}" + (f" (id {fields['id']!r})" if has_id else "")):
            pair = as_heads(prediction), checked_reference(fields)
        yield pair


def score_grounding(
    predictions: Iterable[Any],
    references: Iterable[Mapping[str, Any]],
    protocol: str = "strict",
    objects: str = "all",
    details: bool = False,
    random: bool = False,
    seed: int = 0,
) -> dict[str, Any]:
    """Score maps against boxes, human attention or masks.

    Args:
        predictions: one map for each question, rows x columns or heads x rows x columns, top row first.
        references: for each question, `width`, `height` and `boxes` (`[x1, y1, x2, y2]` in pixels). Optional:
            `answer_boxes` and `question_boxes` (for `objects`), `photo` (for intervals and the swap margin),
            `structural`, `semantic`, `id`, `attention_maps` (VQA-HAT) and `mask` (VQA-X).
        protocol: `strict` matches one to one; `published` counts as the paper's tables do.
        objects: `all`, `answer` or `question`.
        details: add intervals, the swap margin, the threshold sweep, scores by head and by question type,
            and the `centre` and `constant` rows.
        random: add a row of random maps.
        seed: for the intervals, the random row and published tie-breaking.

    Returns:
        `pointing`, and precision, recall and F1 under `overlap_` and `iou_`, as fractions, or `None` if no
        question has boxes; `rank_correlation` and `emd` where the references allow.
    """
    scorer = GroundingScorer(protocol, objects, details, random, seed)
    seen: set[str] = set()
    for index, (heads, fields) in enumerate(checked_pairs(predictions, references)):
        reference = Reference(fields.pop("id") or f"#{index}", **fields)
        with naming(f"item {index}"):
            if reference.id in seen:
                raise InputError(f"the id {reference.id!r} is repeated")
            seen.add(reference.id)
            scorer.add(heads, reference)
    return scorer.result()
