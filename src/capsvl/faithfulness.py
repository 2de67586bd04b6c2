"""Does the answer rest on the map? Paint over the mapped region, and see how far the answer's probability falls."""

import random
from collections.abc import Sequence
from typing import Any

import numpy as np
from PIL import Image
from tqdm.auto import tqdm

from .metrics.bootstrap import intervals
from .metrics.maps import as_heads
from .predictor import Predictor

PAINTED_SHARE = 0.2


def painted_pair(pixels: np.ndarray, grid: np.ndarray) -> list[np.ndarray]:
    """The photo with the map's top fifth of cells in its mean colour, and with that shape rolled by half instead."""
    grid = as_heads(grid).mean(axis=0)
    cells = np.zeros(grid.size, dtype=bool)
    cells[np.argsort(-grid.ravel(), kind="stable")[: max(round(PAINTED_SHARE * grid.size), 1)]] = True
    height, width = pixels.shape[:2]
    mask = np.asarray(Image.fromarray(cells.reshape(grid.shape)).resize((width, height), Image.Resampling.NEAREST))
    colour = pixels.mean(axis=(0, 1)).round().astype(np.uint8)
    return [np.where(m[..., None], colour, pixels) for m in (mask, np.roll(mask, (height // 2, width // 2), (0, 1)))]


def measure_faithfulness(
    predictor: Predictor, questions: Sequence[tuple[str, str]], most: int, seed: int = 0
) -> dict[str, Any]:
    """The mean fall for the map and for the control, on a sample of `most` (photo file, question) pairs."""
    images, falls = predictor.processor.image_processor, []
    sample = sorted(random.Random(seed).sample(list(questions), min(most, len(questions))))
    last_path = None
    for path, question in tqdm(sample, "Faithfulness", unit="question"):
        if path != last_path:
            last_path, pixels = path, images.resize_photo(path)
            features = images.extract([pixels])
        (whole,) = predictor.from_features(features, [question], [0])
        painted = predictor.from_features(images.extract(painted_pair(pixels, whole.map)), [question] * 2, [0, 1])
        falls.append([*(whole.score - float(p.probabilities[whole.probabilities.argmax()]) for p in painted), 1])

    def means(total: np.ndarray) -> dict[str, float | None]:
        return {name: total[i] / total[2] if total[2] else None for i, name in enumerate(("map_fall", "control_fall"))}

    counts = np.array(falls).reshape(-1, 3)
    spread = intervals(counts, [path for path, _ in sample], means, seed)
    return means(counts.sum(axis=0)) | {"intervals": spread, "questions": len(sample)}
