"""The strict protocol, stated plainly and slowly: the reference for the scoring benchmark and the tests."""

import math
from functools import lru_cache

import numpy as np
from scipy import ndimage


@lru_cache(maxsize=512)
def interpolation(cells, pixels):
    matrix = np.zeros((pixels, cells))
    for p in range(pixels):
        s = (p + 0.5) * cells / pixels - 0.5
        i, t = math.floor(s), s - math.floor(s)
        weights = [-(t**3) + 2 * t**2 - t, 3 * t**3 - 5 * t**2 + 2, -3 * t**3 + 4 * t**2 + t, t**3 - t**2]
        for cell, weight in zip(range(i - 1, i + 3), weights, strict=True):
            while cells > 1 and not 0 <= cell < cells:
                cell = -cell if cell < 0 else 2 * (cells - 1) - cell
            matrix[p, cell if cells > 1 else 0] += weight / 2
    return matrix


def boxes_and_point(grid, width, height):
    grid = np.asarray(grid, dtype=float)
    pixels = interpolation(grid.shape[0], height) @ grid @ interpolation(grid.shape[1], width).T
    pixels = pixels.clip(grid.min(), grid.max())
    ys, xs = np.nonzero(pixels >= pixels.max() * (1 - 1e-12))
    nearest = np.argmin((xs - xs.mean()) ** 2 + (ys - ys.mean()) ** 2)
    point = (xs[nearest] + 0.5, ys[nearest] + 0.5)
    if pixels.max() == 0:
        return [], point
    labels, _ = ndimage.label(pixels / pixels.max() >= 0.5, structure=np.ones((3, 3)))
    return [[x.start, y.start, x.stop, y.stop] for y, x in ndimage.find_objects(labels)], point


def area(box):
    return max(box[2] - box[0], 0) * max(box[3] - box[1], 0)


def match_value(rule, true, found):
    shared = area([max(true[0], found[0]), max(true[1], found[1]), min(true[2], found[2]), min(true[3], found[3])])
    return shared and shared / (area(true) if rule == "overlap" else area(true) + area(found) - shared)


def strict_scores(maps, references):
    hits, matches, detections, truths = [], {"overlap": 0, "iou": 0}, 0, 0
    for grid, reference in zip(maps, references, strict=True):
        boxes = sorted(map(tuple, reference["boxes"]))
        if not boxes:
            continue
        found, (x, y) = boxes_and_point(grid, reference["width"], reference["height"])
        hits.append(any(x1 <= x < x2 and y1 <= y < y2 for x1, y1, x2, y2 in boxes))
        detections, truths = detections + len(found), truths + len(boxes)
        for rule in matches:
            values = np.array([[match_value(rule, t, f) for f in found] for t in boxes], dtype=float)
            while values.size and values.max() >= 0.5:
                row, column = np.unravel_index(values.argmax(), values.shape)
                values[row, :] = values[:, column] = 0
                matches[rule] += 1
    scores = {"pointing": sum(hits) / len(hits)}
    for rule, tp in matches.items():
        scores[f"{rule}_precision"] = tp / max(detections, 1)
        scores[f"{rule}_recall"] = tp / truths
        scores[f"{rule}_f1"] = 2 * tp / (detections + truths)
    return scores
