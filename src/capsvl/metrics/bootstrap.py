"""Confidence intervals that resample photos, since questions about one photo are not independent."""

from collections.abc import Callable, Mapping, Sequence

import numpy as np
from numpy.typing import NDArray

RESAMPLES = 1000
Scores = Mapping[str, float | None]


def intervals(
    counts: NDArray, photos: Sequence[str], scores: Callable[[NDArray], Scores], seed: int = 0
) -> dict[str, list[float] | None]:
    """95% percentile intervals of `scores(counts.sum(0))`, where `counts` has a row for each question."""
    names, photo_of = np.unique(np.asarray(photos, dtype=str), return_inverse=True)
    if len(names) < 2:
        return dict.fromkeys(scores(counts.sum(axis=0)))
    totals = np.stack([np.bincount(photo_of, column) for column in counts.T], axis=1)
    rng, n = np.random.default_rng(seed), len(names)
    draws = [scores(np.bincount(rng.integers(n, size=n), minlength=n) @ totals) for _ in range(RESAMPLES)]
    values = {name: [draw[name] for draw in draws if draw[name] is not None] for name in draws[0]}
    return {name: np.percentile(np.array(v), [2.5, 97.5]).tolist() if v else None for name, v in values.items()}


def mean(values: Sequence[float]) -> float | None:
    return float(np.mean(values)) if len(values) else None


def mean_interval(values: Sequence[float], photos: Sequence[str], seed: int = 0) -> list[float] | None:
    if not len(values):
        return None
    counts = np.column_stack([values, np.ones(len(values))])
    return intervals(counts, photos, lambda total: {"mean": total[0] / total[1]}, seed)["mean"]
