"""Draw a photo with its map, boxes and answer."""

import textwrap
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle
from PIL import Image

from .metrics.maps import as_heads, detect_boxes, enlarge
from .metrics.reference import Reference
from .photos import open_photo

FOUND, TRUE = "#ffffff", "#2fe36b"
LONGEST_SIDE = 640


@dataclass
class Panel:
    photo: Any
    question: str
    answer: str
    map: Any
    true_boxes: Sequence[Sequence[float]] = ()
    frame: tuple[int, int] | None = None
    """The size that `true_boxes` are measured in, if not the photo's own."""
    caption: str | None = None

    @classmethod
    def scored(cls, photo: Any, prediction: Mapping[str, Any], reference: Reference, objects: str) -> "Panel":
        answer = str(prediction.get("answer") or "")
        if answer and reference.answer not in (None, answer):
            answer += f"  (true: {reference.answer})"
        frame = (reference.width, reference.height) if reference.width and reference.height else None
        boxes, caption = reference.boxes_of(objects) or (), prediction.get("caption")
        return cls(photo, reference.question, answer, prediction["map"], boxes, frame, caption and str(caption))


def overlay(photo: Any, grid: Any, longest_side: int = LONGEST_SIDE) -> Image.Image:
    """The photo, dimmed where the map is low and tinted where it is high."""
    image = open_photo(photo)
    scale = longest_side / max(image.size)
    image = image.resize((max(round(image.width * scale), 1), max(round(image.height * scale), 1)))
    heat = enlarge(as_heads(grid).mean(axis=0), *image.size).clip(0)
    heat = (heat / (heat.max() or 1))[..., None]
    tint = colormaps["inferno"](0.25 + 0.65 * heat[..., 0])[..., :3] * 255
    pixels = np.asarray(image) * (0.65 + 0.35 * heat) * (1 - 0.45 * heat) + tint * 0.45 * heat
    return Image.fromarray(pixels.round().astype(np.uint8))


def draw_panels(panels: Sequence[Panel], columns: int = 3) -> Figure:
    """White boxes are found from the map, and dashed green ones are the truth."""
    columns = min(columns, len(panels))
    rows = -(-len(panels) // columns)
    photos = [open_photo(panel.photo) for panel in panels]
    aspects = np.clip([photo.height / photo.width for photo in photos], 0.4, 1.0)
    heights = [3.7 * aspects[row * columns :][:columns].max() for row in range(rows)]
    text_height = 1.2 if any(panel.caption for panel in panels) else 0.8
    figure = Figure(figsize=(3.8 * columns, sum(heights) + text_height * rows), dpi=100, layout="constrained")
    places = figure.add_gridspec(rows, columns, height_ratios=heights)
    for index, (panel, photo) in enumerate(zip(panels, photos, strict=True)):
        axes = figure.add_subplot(places[index], xticks=[], yticks=[], frame_on=False)
        width, height = panel.frame or photo.size
        axes.imshow(overlay(photo, panel.map), extent=(0, width, height, 0))
        for boxes, colour, style in (
            (detect_boxes(panel.map, width, height), FOUND, "-"),
            (panel.true_boxes, TRUE, "--"),
        ):
            for x1, y1, x2, y2 in boxes:
                axes.add_artist(Rectangle((x1, y1), x2 - x1, y2 - y1, fill=False, ec=colour, ls=style, lw=1.8))
        title = textwrap.fill(panel.question, 44, max_lines=3, placeholder=" …")
        axes.set_title(title, fontsize=11, parse_math=False, usetex=False)
        axes.set_xlabel(textwrap.fill(panel.answer, 36), fontsize=12, weight="bold", parse_math=False, usetex=False)
        if panel.caption:
            caption = textwrap.fill(panel.caption, 48, max_lines=3, placeholder=" …")
            font: Any = {"ha": "center", "va": "top", "style": "italic", "parse_math": False, "usetex": False}
            axes.annotate(caption, (0.5, 0), (0, -3), axes.xaxis.label, "offset points", **font)
    return figure


def save_panels(panels: Sequence[Panel], path: Path, columns: int = 3) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    draw_panels(panels, columns).savefig(path)
