"""VQA v1 and v2: questions, annotations and the submission file."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from sys import intern
from typing import Any

from ..errors import InputError, naming
from ..metrics.reference import Reference
from ..metrics.vqa import vqa_accuracy
from .files import json_items, write_json
from .photo_ids import coco_name
from .schema import Locate, Row, Source, make_row, text_of


def _annotations(source: Source) -> dict[str, tuple[tuple[str, ...], str | None]] | None:
    """Each question's human answers and answer type. Only a test split may lack them."""
    name = source.file.name.replace("OpenEnded_", "").replace("_questions", "_annotations")
    folder = source.file.parent
    places = [folder / name, folder.parent / "Annotations" / name, folder.parent / "annotations" / name]
    path = next((place for place in places if place.is_file() and place != source.file), None)
    if path is None:
        if source.split.startswith("test"):
            return None
        raise InputError(f"{source.file} needs its annotations, {places[0]}")
    found = {}
    for where, record in json_items(path, "annotations"):
        with naming(where):
            answers = tuple(intern(str(answer["answer"])) for answer in record["answers"])
            if len(answers) < 2:
                raise InputError("VQA accuracy needs several people's answers")
            found[text_of(record["question_id"], "question_id")] = (answers, record.get("answer_type"))
    return found


def _questions(source: Source) -> Iterator[tuple[str, Reference]]:
    annotations = _annotations(source)
    for where, record in json_items(source.file, "questions"):
        with naming(where):
            name = text_of(record["question_id"], "question_id")
            reference = Reference(name, coco_name(record["image_id"]), text_of(record["question"], "question"))
            if annotations is not None:
                if name not in annotations:
                    raise InputError(f"the question {name} has no annotation")
                reference.human_answers, reference.answer_type = annotations[name]
        yield where, reference


def rows(source: Source, locate: Locate) -> Iterator[Row]:
    for where, reference in _questions(source):
        people = reference.human_answers or ()
        scores = {answer.strip(): vqa_accuracy(answer, people) for answer, _ in Counter(people).most_common()}
        with naming(where):
            row = make_row(reference.id, reference.photo, reference.question, scores, locate)
        yield row


def references(source: Source) -> dict[str, Reference]:
    found: dict[str, Reference] = {}
    for where, reference in _questions(source):
        if found.setdefault(reference.id, reference) is not reference:
            raise InputError(f"{where}: the id {reference.id} is repeated")
    return found


def write_submission(path: Path, predictions: Iterable[Mapping[str, Any]]) -> None:
    with naming("VQA's server takes whole numbers as ids"):
        records = [{"question_id": int(p["id"]), "answer": str(p["answer"])} for p in predictions]
    write_json(path, records, indent=None)
