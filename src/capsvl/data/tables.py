"""A user's own table of `image` and `question`, and optionally `id`, `answer` and `boxes`.

CSV, JSON Lines, JSON or Parquet, read as a stream. Every cell of a CSV file stays text.
"""

import csv
import json
import math
import os
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path
from typing import Any

from ..errors import InputError, naming
from ..metrics.reference import Reference, checked_box
from ..photos import photo_size
from .files import json_items, json_pairs, json_starts_with_list, text_lines
from .hf_datasets import identify, stored_photo
from .photo_ids import PhotoFolder
from .schema import Locate, Row, Source, make_row, text_of

REQUIRED = {"image", "question"}
TITLE_LINES = 50


@dataclass
class TableRow:
    """`problem` is set if the row cannot be trusted, which need not stop the rows after it."""

    number: int
    where: str
    cells: dict[str, Any] = field(default_factory=dict)
    problem: str | None = None

    @property
    def id(self) -> str:
        """The `id` cell, or else the row's number among the rows of data, from 0."""
        value = self.cells.get("id")
        return str(self.number if value in (None, "") else value).strip()


def _column(name: Any) -> str:
    return str(name).strip().lower()


def _csv_records(path: Path) -> Iterator[tuple[str, Any]]:
    """The header is the first line that has the required columns under one of the usual separators."""
    headers = (
        (number, separator, names)
        for number, line in enumerate(islice(text_lines(path), TITLE_LINES), start=1)
        for separator in ",;\t|"
        if set(
            names := [
                _column(n) for n in next(csv.reader([line[:10_000]], delimiter=separator, skipinitialspace=True), [])
            ]
        )
        >= REQUIRED
    )
    if (header := next(headers, None)) is None:
        raise InputError(f"{path} has no header with the columns 'image' and 'question'")
    skipped, separator, names = header
    if repeated := [name for name in names if name and names.count(name) > 1]:
        raise InputError(f"{path} has two columns named {repeated[0]!r}")
    reader = csv.reader(
        islice(text_lines(path), skipped, None), delimiter=separator, skipinitialspace=True, strict=True
    )
    while True:
        line = reader.line_num + 1
        where = f"{path}, line {skipped + line}"
        try:
            cells = next(reader)
        except StopIteration:
            return
        except csv.Error as error:
            if reader.line_num > line:  # it swallowed other lines, so where the rows begin is unknown
                raise InputError(f"{where}: {error}; check its quotation marks") from error
            yield where, InputError(f"{error}; check its quotation marks")
            continue
        if any(cell.strip() for cell in cells[len(names) :]):
            yield where, InputError(f"it has more cells than the header; put text that holds {separator!r} in quotes")
        elif any(cell.strip() for cell in cells) and [_column(cell) for cell in cells] != names:
            yield where, dict(zip(names, (cell.strip() for cell in cells), strict=False))


def _json_line_records(path: Path) -> Iterator[tuple[str, Any]]:
    if json_starts_with_list(path):
        yield from json_items(path)
        return
    for number, line in enumerate(text_lines(path), start=1):
        if line.strip():
            try:
                record = json.loads(line)
            except ValueError as error:
                record = InputError(f"it is not valid JSON ({error})")
            yield f"{path}, line {number}", record


def _json_records(path: Path) -> Iterator[tuple[str, Any]]:
    """A list of rows, or rows by id, as in a GQA questions file."""
    if json_starts_with_list(path):
        yield from json_items(path)
        return
    for name, record in json_pairs(path):
        if not isinstance(record, dict):
            raise InputError(f"{path} must hold a list of rows, or a row for each id; name JSON Lines .jsonl")
        yield f"{path}, question {name!r}", {"id": name} | record


def _parquet_records(path: Path) -> Iterator[tuple[str, Any]]:
    import pyarrow.parquet as pq  # slow to import, and only this format needs it

    with naming(str(path)):
        batches = pq.ParquetFile(path).iter_batches(batch_size=64)
        for index, record in enumerate(record for batch in batches for record in batch.to_pylist()):
            yield f"{path}, row {index}", record


FORMATS = {".csv": _csv_records, ".tsv": _csv_records, ".txt": _csv_records, ".json": _json_records}
FORMATS |= {".jsonl": _json_line_records, ".ndjson": _json_line_records, ".parquet": _parquet_records}


class Table:
    def __init__(self, path: Path) -> None:
        if path.suffix.lower() not in FORMATS:
            raise InputError(f"{path} is not a table that can be read; use one of {', '.join(FORMATS)}")
        self.path = path
        self._photos: PhotoFolder | None = None

    def __iter__(self) -> Iterator[TableRow]:
        records = FORMATS[self.path.suffix.lower()](self.path)
        filled = ((w, r) for w, r in records if not isinstance(r, dict) or any(v not in (None, "") for v in r.values()))
        for number, (where, record) in enumerate(filled):
            if isinstance(record, dict):
                yield TableRow(number, where, {_column(name): value for name, value in record.items()})
            else:
                yield TableRow(
                    number, where, problem=str(record) if isinstance(record, InputError) else "it is not an object"
                )

    def photo_and_question(self, row: TableRow) -> tuple[str, str]:
        """A row's photo file and its question. Relative paths start at the table's folder."""
        if row.problem:
            raise InputError(row.problem)
        question, image = text_of(row.cells.get("question"), "question"), row.cells.get("image")
        if image is None and "imageid" in row.cells:
            folder = self.path.resolve().parent
            self._photos = self._photos or PhotoFolder.of(
                folder.parent if folder.name.startswith("questions") else folder
            )
            return self._photos(text_of(row.cells["imageid"], "imageId")), question
        name = stored_photo(image) if isinstance(image, Mapping) else text_of(image, "image")
        path = os.path.join(self.path.parent, os.path.expanduser(name))
        return path if os.path.exists(path) else os.path.join(self.path.parent, name.replace("\\", "/")), question


def _answer(value: Any) -> str:
    """In lower case, so that "Yes" and "yes" are one answer. JSON and Parquet may hold other types than text."""
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, float) and math.isfinite(value):
        return str(value).removesuffix(".0")
    return " ".join(text_of(value, "answer").lower().split())


def _labelled(source: Source) -> Iterator[tuple[TableRow, Row]]:
    table, identities = Table(source.file), {}
    for entry in table:
        with naming(entry.where):
            file, question = table.photo_and_question(entry)
            row = make_row(entry.id, file, question, {_answer(entry.cells.get("answer")): 1.0}, str)
            if file not in identities:
                identities[file] = identify(file, file)
        row["photo"], row["image"] = identities[file], str(Path(file).resolve())
        yield entry, row


def rows(source: Source, _: Locate) -> Iterator[Row]:
    return (row for _, row in _labelled(source))


def references(source: Source) -> dict[str, Reference]:
    """`boxes` is a list of `[x1, y1, x2, y2]` in pixels of the upright photo, or that list as JSON text."""
    found: dict[str, Reference] = {}
    for entry, row in _labelled(source):
        with naming(entry.where):
            if row["id"] in found:
                raise InputError(f"the id {row['id']!r} is repeated")
            found[row["id"]] = reference = Reference(row["id"], row["photo"], row["text"], row["answers"][0])
            boxes = entry.cells.get("boxes") or []
            if boxes := json.loads(boxes) if isinstance(boxes, str) else boxes:
                reference.boxes = [checked_box(box) for box in (boxes if isinstance(boxes[0], list) else [boxes])]
                reference.width, reference.height = photo_size(row["image"])
    return found
