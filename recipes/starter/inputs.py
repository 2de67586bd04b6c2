"""The text that the starter's questions are written from."""

import argparse
from collections import defaultdict
from itertools import islice
from pathlib import Path

from lexicon import Lexicon

from capsvl.data.files import json_lines, json_pairs
from capsvl.data.photo_ids import photo_id
from capsvl.data.schema import Source
from capsvl.data.sources import READERS, discover

MOST_REAL_QUESTIONS = 60_000


def add_input_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--data_dir", type=Path, required=True, help="COCO's photos and captions, and the output of coco_questions.py")
    add("--gqa_questions", type=Path, required=True, help="for their wording: GQA's file, or JSON Lines")
    add("--vqa_questions", type=Path, required=True, help="for their wording: VQA v2's file, or JSON Lines")


def real_questions(format: str, path: Path) -> list[tuple[str, str]]:
    """Questions with their answers. JSON Lines have `question` and `answer`."""
    if path.suffix == ".jsonl":
        pairs = ((line["question"], line["answer"]) for line in json_lines(path))
    else:
        pairs = ((row["text"], row["answers"][0]) for row in READERS[format](Source(format, path), str))
    return list(islice(pairs, MOST_REAL_QUESTIONS))


class Inputs:
    def __init__(self, data_dir: Path, gqa_questions: Path, vqa_questions: Path) -> None:
        self.names: dict[str, list[str]] = dict(json_pairs(data_dir / "train_object_names.json"))
        self.real = {"gqa": real_questions("gqa", gqa_questions), "vqa": real_questions("vqa", vqa_questions)}
        self.captions: dict[str, list[str]] = defaultdict(list)
        self.side_questions: dict[str, list[tuple[str, str]]] = defaultdict(list)
        name_of = {photo_id(name): name for name in self.names}
        for source in discover(data_dir):
            if source.split == "train" and source.format in ("coco_captions", "gqa"):
                for row in READERS[source.format](source, str):
                    if (photo := name_of.get(row["photo"])) and not row["is_question"]:
                        self.captions[photo].append(row["text"])
                    elif photo and row["answers"] in (["left"], ["right"]):
                        self.side_questions[photo].append((row["text"], row["answers"][0]))
        questions = [question for pairs in self.real.values() for question, _ in pairs]
        self.lexicon = Lexicon(questions + [caption for texts in self.captions.values() for caption in texts])

    def sides(self, photo: str) -> dict[str, str]:
        """The side of each object, where a question about it was answered "left" or "right"."""
        asked = self.side_questions[photo]
        return {name: side for name in self.names[photo] for question, side in asked if f"the {name}" in question}
