"""GQA's scores, as its evaluation script computes them, but as fractions and with `None` for an empty mean."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from .bootstrap import mean
from .maps import Grid
from .reference import Box, Reference


def accuracy_by(scored: Iterable[tuple[Reference, float]], key: Callable[[Reference], Any]) -> dict[str, Any]:
    groups = defaultdict(list)
    for reference, credit in scored:
        groups[key(reference)].append(credit)
    groups.pop(None, None)
    return {str(name): {"accuracy": mean(groups[name]), "count": len(groups[name])} for name in sorted(groups)}


def _distribution(references: Iterable[Reference], answers: Mapping[str, str]) -> float | None:
    true: dict[str, Counter] = defaultdict(Counter)
    predicted: dict[str, Counter] = defaultdict(Counter)
    for reference in references:
        if reference.group is not None:
            true[reference.group][reference.answer] += 1
            predicted[reference.group][answers[reference.id]] += 1
    if not true:
        return None
    chi_squares = [sum((predicted[g][a] - n) ** 2 / n for a, n in counts.items()) for g, counts in true.items()]
    return float(np.average(chi_squares, weights=[counts.total() for counts in true.values()])) / 100


def score_gqa(references: Mapping[str, Reference], answers: Mapping[str, str]) -> dict[str, Any]:
    """Score the balanced questions. The others count only as entailed questions, where they were answered."""
    right = {i: float(answers[i] == r.answer) for i, r in references.items() if i in answers and r.answer is not None}
    scored = [(r, right[i]) for i, r in references.items() if r.balanced and r.answer is not None]
    entailed = [[right[i] for i in r.entailed if i != r.id and i in right] for r, credit in scored if credit]
    plausible = [(answers[r.id] in r.plausible, credit) for r, credit in scored if r.plausible is not None]
    return {
        "accuracy": mean([credit for _, credit in scored]),
        "binary": mean([credit for r, credit in scored if r.structural not in (None, "query")]),
        "open": mean([credit for r, credit in scored if r.structural == "query"]),
        "consistency": mean([sum(credits) / len(credits) for credits in entailed if credits]),
        "consistency_questions": sum(map(bool, entailed)),
        "entailed_questions": sum(map(len, entailed)),
        "validity": mean([answers[r.id] in r.valid for r, _ in scored if r.valid is not None]),
        "plausibility": mean([accepted for accepted, _ in plausible]),
        "plausibility_when_wrong": mean([accepted for accepted, credit in plausible if not credit]),
        "distribution": _distribution((r for r, _ in scored), answers),
        "by_structural_type": accuracy_by(scored, lambda r: r.structural),
        "by_semantic_type": accuracy_by(scored, lambda r: r.semantic),
        "by_length": accuracy_by(scored, lambda r: len(r.question.split())),
        "by_steps": accuracy_by(scored, lambda r: r.steps),
    }


def gqa_grounding(grid: Grid, regions: Sequence[Box], width: int, height: int) -> float:
    """The attention that falls inside each region, added up, so it can pass 1.

    `grid` is top row first, like all our maps. GQA's own attention files hold its transpose.
    """
    if not regions:
        return 0.0
    rows, columns = grid.shape
    cells = np.array(regions) * (columns / width, rows / height, columns / width, rows / height)
    # How much of each cell lies before each edge of each region: (regions, edges, cells).
    before = np.minimum(np.maximum(cells[..., None] - np.arange(max(rows, columns)), 0), 1)
    inside = before[:, 2:] - before[:, :2]
    return float(np.vdot(inside[:, 1, :rows] @ grid, inside[:, 0, :columns]))
