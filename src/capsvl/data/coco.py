"""COCO's captions."""

from collections.abc import Iterator

from ..errors import naming
from .files import json_items
from .photo_ids import coco_name
from .schema import Locate, Row, Source, make_row


def caption_rows(source: Source, locate: Locate) -> Iterator[Row]:
    names = {}
    for where, image in json_items(source.file, "images"):
        with naming(where):
            names[image["id"]] = image["file_name"].rsplit("/", 1)[-1]
    for where, record in json_items(source.file, "annotations"):
        with naming(where):
            photo = names.get(record["image_id"]) or coco_name(record["image_id"])
            row = make_row(record["id"], photo, record["caption"], None, locate)
        yield row
