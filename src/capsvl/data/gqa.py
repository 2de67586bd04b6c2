"""GQA as it ships: questions, scene graphs, choices and the submission file."""

from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from sys import intern
from typing import Any

from ..errors import InputError, naming
from ..metrics.reference import Box, Reference, checked_box, checked_size
from .files import json_pairs, write_json
from .schema import Locate, Row, Source, make_row, text_of

COMMON_ANSWERS = ("color", "material", "shape")
NOT_STEPS = ("exist", "query: name", "choose name")

Scene = tuple[int, int, dict[str, Box]]


def _records(path: Path) -> Iterator[tuple[str, str, Any]]:
    """Read a questions file, or a folder of shards."""
    for file in sorted(path.glob("*.json")) if path.is_dir() else [path]:
        for name, record in json_pairs(file):
            yield f"{file}, question {name!r}", name, record


def rows(source: Source, locate: Locate) -> Iterator[Row]:
    for where, name, record in _records(source.file):
        with naming(where):
            unanswered = "answer" not in record and not source.split.startswith("train")
            answers = {} if unanswered else {text_of(record["answer"], "answer"): 1.0}
            row = make_row(name, record["imageId"], record["question"], answers, locate)
        yield row


def _beside(source: Source, name: str) -> Path | None:
    """GQA's archives unpack into one folder, or into sibling folders."""
    folder = source.file.parent
    places = [folder, folder / "sceneGraphs", folder / "eval"]
    places += [folder.parent, folder.parent / "sceneGraphs", folder.parent / "eval"] * folder.name.startswith(
        "questions"
    )
    return next((place / name for place in places if (place / name).is_file()), None)


def read_scenes(path: Path) -> dict[str, Scene]:
    scenes = {}
    for photo, scene in json_pairs(path):
        with naming(f"{path}, photo {photo!r}"):
            boxes = {}
            for name, o in scene["objects"].items():
                with naming(f"object {name!r}"):
                    boxes[name] = checked_box((o["x"], o["y"], o["x"] + o["w"], o["y"] + o["h"]))
            scenes[photo] = (*checked_size(scene["width"], scene["height"]), boxes)
    return scenes


def make_reference(name: str, record: Mapping[str, Any], scenes: Mapping[str, Scene] | None) -> Reference:
    types, steps = record.get("types") or {}, record.get("semantic")
    reference = Reference(
        id=name,
        photo=intern(text_of(record["imageId"], "imageId")),
        question=text_of(record["question"], "question"),
        answer=intern(text_of(record["answer"], "answer")) if "answer" in record else None,
        structural=types.get("structural"),
        semantic=types.get("semantic"),
        balanced=bool(record.get("isBalanced", True)),
        group=(record.get("groups") or {}).get("global"),
        entailed=tuple(record.get("entailed") or ()),
    )
    if steps is not None:
        texts = [f"{step['operation']}: {step['argument']}" for step in steps]
        reference.steps = sum(not any(word in text for word in NOT_STEPS) for text in texts)
    if "Common" in (types.get("detailed") or ""):
        reference.valid = reference.plausible = COMMON_ANSWERS
    if scenes is not None and reference.balanced and "annotations" in record:
        if reference.photo not in scenes:
            raise InputError(f"the photo {reference.photo!r} has no scene graph")
        reference.width, reference.height, boxes = scenes[str(reference.photo)]
        question, answer, full_answer = (
            [str(o) for o in record["annotations"].get(part, {}).values()]
            for part in ("question", "answer", "fullAnswer")
        )
        if unknown := {*question, *answer, *full_answer} - boxes.keys():
            raise InputError(f"the object {min(unknown)!r} is not in the scene graph of {reference.photo!r}")
        reference.question_boxes, reference.answer_boxes, reference.boxes = (
            tuple(boxes[o] for o in dict.fromkeys(objects)) for objects in (question, answer, question + answer)
        )
        reference.regions = tuple(boxes[o] for o in question + full_answer)
    return reference


def references(source: Source) -> dict[str, Reference]:
    """Scene graphs and choices are used if they lie beside the questions."""
    split = source.split.removesuffix("_all")
    scene_file, choice_file = _beside(source, f"{split}_sceneGraphs.json"), _beside(source, f"{split}_choices.json")
    scenes = read_scenes(scene_file) if scene_file else None
    found: dict[str, Reference] = {}
    for where, name, record in _records(source.file):
        with naming(where):
            if name in found:
                raise InputError("the id is repeated")
            found[name] = make_reference(name, record, scenes)
    if choice_file is None:  # or validity would be scored on the few questions that need no choices
        for reference in found.values():
            reference.valid = reference.plausible = None
        return found
    for name, choices in json_pairs(choice_file):
        if name in found and found[name].valid is None:
            with naming(f"{choice_file}, question {name!r}"):
                found[name].valid, found[name].plausible = (
                    tuple(map(intern, choices[kind])) for kind in ("valid", "plausible")
                )
    if missing := next((r.id for r in found.values() if r.balanced and r.valid is None), None):
        raise InputError(f"{choice_file} has no choices for the question {missing!r}")
    return found


def write_submission(path: Path, predictions: Iterable[Mapping[str, Any]]) -> None:
    write_json(path, [{"questionId": str(p["id"]), "prediction": str(p["answer"])} for p in predictions], indent=None)
