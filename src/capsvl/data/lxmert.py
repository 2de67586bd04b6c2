"""LXMERT's JSON, in its fine-tuning layout (a record a question) and its pretraining layout (a record a photo)."""

from collections.abc import Iterator, Mapping
from typing import Any

from ..errors import naming
from .files import json_items
from .schema import Locate, Row, Source, make_row


def _photo_rows(record: Mapping[str, Any], locate: Locate) -> Iterator[Row]:
    photo = record["img_id"]
    for origin, texts in record["sentf"].items():
        labels = record["labelf"].get(origin) or [None] * len(texts)
        for index, (text, label) in enumerate(zip(texts, labels, strict=True)):
            if text.strip():  # it inherits Visual Genome's undescribed regions
                yield make_row(f"{photo}_{origin}_{index}", photo, text, label, locate)


def rows(source: Source, locate: Locate) -> Iterator[Row]:
    for where, record in json_items(source.file):
        with naming(where):
            if "sentf" in record:
                found = list(_photo_rows(record, locate))
            else:
                found = [
                    make_row(record["question_id"], record["img_id"], record["sent"], record.get("label", {}), locate)
                ]
        yield from found
