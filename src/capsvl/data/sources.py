"""Every format's reader, and which files of a data folder they recognise."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from ..errors import InputError, naming
from ..metrics.reference import Reference
from . import coco, gqa, hf_datasets, lxmert, tables, visual_genome, vqa
from .schema import Locate, Row, Source

READERS: dict[str, Callable[[Source, Locate], Iterator[Row]]] = {
    "gqa": gqa.rows,
    "vqa": vqa.rows,
    "coco_captions": coco.caption_rows,
    "vg_regions": visual_genome.region_rows,
    "vg_questions": visual_genome.question_rows,
    "visual7w": visual_genome.visual7w_rows,
    "lxmert": lxmert.rows,
    "datasets": hf_datasets.rows,
    "table": tables.rows,
}
REFERENCE_READERS = {"gqa": gqa.references, "vqa": vqa.references, "table": tables.references}
# The names that each data set ships under. Without a split in its name, a file is for training.
FILE_NAMES = [
    ("gqa", r"(?P<split>.+)_balanced_questions\.json"),
    ("gqa", r"(?P<split>.+_all)_questions(\.json)?"),
    ("vqa", r"(v2_)?OpenEnded_mscoco_(?P<split>[a-z-]+)\d{4}_questions\.json"),
    ("coco_captions", r"captions_(?P<split>[a-z]+)\d{4}\.json"),
    ("vg_regions", r"region_descriptions\.json"),
    ("vg_questions", r"question_answers\.json"),
    ("visual7w", r"dataset_v7w_telling\.json"),
    ("lxmert", r"lxmert_.+_(?P<split>[a-z]+)\.json"),
]
LAYOUTS = {
    "gqa": "SPLIT_balanced_questions.json",
    "vqa_v2": "v2_OpenEnded_mscoco_SPLIT2014_questions.json",
    "vqa_v1": "OpenEnded_mscoco_SPLIT2014_questions.json",
}
SUBFOLDERS = ("questions", "questions1.2", "Questions", "annotations")


def discover(data_dir: Path) -> list[Source]:
    if not data_dir.is_dir():
        raise InputError(f"the data folder {data_dir} does not exist")
    folders = {(data_dir / name).resolve() for name in (".", *SUBFOLDERS) if (data_dir / name).is_dir()}
    return [
        Source(format, path, match.groupdict().get("split") or "train")
        for path in sorted(path for folder in folders for path in folder.iterdir())
        for format, pattern in FILE_NAMES
        if (match := re.fullmatch(pattern, path.name))
    ]


def question_files(data_dir: Path, layouts: Sequence[str], required: bool = True) -> dict[str, Source]:
    """A folder's questions by split, in the first of these `LAYOUTS` that it has."""
    by_layout: dict[str, dict[str, Source]] = defaultdict(dict)
    for source in discover(data_dir):
        version = "" if source.format != "vqa" else "_v2" if source.file.name.startswith("v2_") else "_v1"
        by_layout[source.format + version][source.split] = source
    if required and not any(by_layout[layout] for layout in layouts):
        raise InputError(f"{data_dir} has no {' or '.join(LAYOUTS[layout] for layout in layouts)}")
    return next((by_layout[layout] for layout in layouts if by_layout[layout]), {})


def require_split(files: Mapping[str, Source], split: str) -> Source:
    if split not in files:
        others = ", ".join(f"{name} ({source.file})" for name, source in files.items())
        raise InputError(f"there are no questions for the split {split!r}; the data has {others or 'no other split'}")
    return files[split]


def source_from(fields: Mapping[str, Any], data_dir: Path) -> Source:
    """A source as a recipe states it. Relative paths start at the data folder."""
    with naming(f"the source {fields}"):
        if unknown := fields.keys() - Source.__annotations__.keys():
            raise InputError(f"unknown key {min(unknown)!r}")
        if fields["format"] not in READERS:
            raise InputError(f"unknown format; choose from {', '.join(READERS)}")
        file = data_dir / fields["file"]
        if not file.exists():
            if fields["format"] != "datasets":
                raise InputError(f"{file} does not exist")
            file = Path(fields["file"])
        images = data_dir / fields["images"] if fields.get("images") else None
        return Source(fields["format"], file, fields.get("split", "train"), images, fields.get("columns"))


def read_references(source: Source) -> dict[str, Reference]:
    """What a source's questions are scored against."""
    if source.format in REFERENCE_READERS:
        return REFERENCE_READERS[source.format](source)
    found: dict[str, Reference] = {}
    for row in READERS[source.format](source, str):
        if row["id"] in found:
            raise InputError(f"{source.file}: the id {row['id']!r} is repeated")
        credit = dict(zip(row["answers"], row["scores"], strict=True))
        found[row["id"]] = Reference(row["id"], row["photo"], row["text"], next(iter(credit), None), credit)
    return found
