"""Visual Genome's region descriptions and questions, and Visual7W, which uses its photos and ids."""

from collections.abc import Iterator
from pathlib import Path

from ..errors import naming
from ..metrics.vqa import normalize_answer
from .files import json_items
from .schema import Locate, Row, Source, make_row, text_of


def _answer(sentence: str) -> dict[str, float]:
    """These answers are sentences ("A room."). Written VQA's way, they share a vocabulary with the rest."""
    return {normalize_answer(text_of(sentence, "answer")) or sentence.strip().lower(): 1.0}


def region_rows(source: Source, locate: Locate) -> Iterator[Row]:
    """Each phrase becomes a caption of the whole photo. Its box is never read."""
    for where, photo in json_items(source.file):
        with naming(where):
            # A region that was drawn but never described has no text to learn from.
            described = [region for region in photo["regions"] if region["phrase"].strip()]
            rows = [make_row(r["region_id"], r["image_id"], r["phrase"], None, locate) for r in described]
        yield from rows


def question_rows(source: Source, locate: Locate) -> Iterator[Row]:
    for where, photo in json_items(source.file):
        with naming(where):
            rows = [
                make_row(q["qa_id"], q["image_id"], q["question"], _answer(q["answer"]), locate) for q in photo["qas"]
            ]
        yield from rows


def visual7w_rows(source: Source, locate: Locate) -> Iterator[Row]:
    """The "telling" questions of one split. The "pointing" ones are answered by boxes, so they have no reader."""
    for where, photo in json_items(source.file, "images"):
        with naming(where):
            pairs = photo["qa_pairs"] if photo["split"] == source.split else []
            rows = [make_row(q["qa_id"], photo["image_id"], q["question"], _answer(q["answer"]), locate) for q in pairs]
        yield from rows


def read_coco_ids(path: Path) -> dict[str, str]:
    """From `image_data.json`: the COCO id of each Visual Genome photo that has one."""
    pairs = {}
    for where, photo in json_items(path):
        with naming(where):
            if photo["coco_id"] is not None:
                pairs[f"vg:{int(photo['image_id'])}"] = f"coco:{int(photo['coco_id'])}"
    return pairs
