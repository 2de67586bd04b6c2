"""Write rule-made questions in GQA's layout, and each photo's object names, from COCO's `instances_*.json`.

As in GQA itself, boxes are read here only to write text: whether an object is large enough to ask about, and the
word for its side. Only a split other than `train` gets scene graphs, which are for scoring.
"""

import argparse
import random
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from derived_questions import plural, with_article

from capsvl.data.files import json_items, write_json
from capsvl.errors import exit_on_bad_input

RENAMED = {"dining table": "table", "tv": "television", "skis": "ski", "sports ball": "ball"}
ASKED_KINDS = {"animal", "vehicle", "furniture", "appliance", "food"}
EXISTS = ["Is there {} in the picture?", "Is there {} in this photo?", "Do you see {}?"]
SMALLEST_SHARE = 0.01
OFF_CENTRE = 0.1

Question = tuple[str, str, str, list[dict[str, Any]]]


def questions_for(
    image: dict[str, Any], objects: list[dict[str, Any]], common: list[str], rng: random.Random
) -> Iterator[Question]:
    """Yield each question with its answer, its structural type and the objects that it is about."""
    by_name = defaultdict(list)
    for o in objects:
        by_name[o["name"]].append(o)
    smallest = SMALLEST_SHARE * image["width"] * image["height"]
    for name, group in by_name.items():
        if len(group) > 4 or any(o["w"] * o["h"] < smallest or o["crowd"] for o in group):
            continue
        yield rng.choice(EXISTS).format(with_article(name)), "yes", "verify", group
        if absent := [other for other in rng.choices(common, k=20) if other not in by_name]:
            yield rng.choice(EXISTS).format(with_article(absent[0])), "no", "verify", []
        yield f"How many {plural(name)} are there?", str(len(group)), "query", group
        first = group[0]
        if first["kind"] in ASKED_KINDS and sum(o["kind"] == first["kind"] for o in objects) == len(group):
            yield (
                rng.choice(["Which kind of {} is shown?", "What {} is in the picture?"]).format(first["kind"]),
                name,
                "query",
                group,
            )
        x, y = (
            (first["x"] + first["w"] / 2) / image["width"] - 0.5,
            (first["y"] + first["h"] / 2) / image["height"] - 0.5,
        )
        if len(group) == 1 and abs(x) > OFF_CENTRE:
            yield f"On which side is the {name}?", "left" if x < 0 else "right", "query", group
        if len(group) == 1 and abs(y) > OFF_CENTRE:
            yield f"Is the {name} in the top or in the bottom part?", "top" if y < 0 else "bottom", "choose", group


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("instances", type=Path)
    parser.add_argument("--data_dir", type=Path, required=True, help="where to write")
    parser.add_argument("--split", default="train")
    parser.add_argument("--photos", type=int, default=5000, help="use this many, by ascending id")
    args = parser.parse_args(argv)
    outputs = [
        f"{args.split}_balanced_questions.json",
        "train_object_names.json" if args.split == "train" else f"{args.split}_sceneGraphs.json",
    ]
    if taken := [name for name in outputs if (args.data_dir / name).exists()]:
        raise FileExistsError(f"{args.data_dir} already has {taken[0]}")

    categories = {c["id"]: c for _, c in json_items(args.instances, "categories")}
    images = sorted((image for _, image in json_items(args.instances, "images")), key=lambda image: image["id"])
    objects: dict[int, list[dict[str, Any]]] = {image["id"]: [] for image in images[: args.photos]}
    for _, a in json_items(args.instances, "annotations"):
        if a["image_id"] in objects:
            name, kind = (categories[a["category_id"]][key] for key in ("name", "supercategory"))
            fields = {"id": str(a["id"]), "name": RENAMED.get(name, name), "kind": kind, "crowd": a["iscrowd"]}
            objects[a["image_id"]].append(fields | dict(zip("xywh", a["bbox"], strict=True)))

    common = [name for group in objects.values() for name in sorted({o["name"] for o in group})]
    questions, about_photos = {}, {}
    for image in images[: args.photos]:
        photo, found = Path(image["file_name"]).stem, objects[image["id"]]
        graph = {"width": image["width"], "height": image["height"], "objects": {o["id"]: o for o in found}}
        about_photos[photo] = sorted({o["name"] for o in found}) if args.split == "train" else graph
        for n, (text, answer, kind, group) in enumerate(questions_for(image, found, common, random.Random(photo))):
            record = {"imageId": photo, "question": text, "answer": answer, "types": {"structural": kind}}
            pointers = {"annotations": {"question": {str(i): o["id"] for i, o in enumerate(group)}}}
            questions[f"{image['id']:06d}{n:03d}"] = record if args.split == "train" else record | pointers
    for name, content in zip(outputs, (questions, about_photos), strict=True):
        write_json(args.data_dir / name, content, indent=None)


if __name__ == "__main__":
    with exit_on_bad_input():
        main()
