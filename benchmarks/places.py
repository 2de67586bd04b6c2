"""Pointing on questions that pick one thing by its place, with and without the reading of such phrases.

    python benchmarks/places.py COCO [--split dev] [--model CHECKPOINT]

COCO is a folder with images/ and SPLIT_sceneGraphs.json. The questions are made by rule from its boxes.
"""

import argparse
from collections import defaultdict
from pathlib import Path

from capsvl import STARTER_CHECKPOINT
from capsvl.data.files import json_pairs
from capsvl.data.photo_ids import PhotoFolder
from capsvl.metrics import score_grounding
from capsvl.predictor import Predictor
from capsvl.score_tables import cell

SMALLEST_SHARE = 0.01
RELATIONS = {"to the left of": (0, -1), "to the right of": (0, 1), "above": (1, -1), "below": (1, 1)}


def middle(box, axis):
    return (box[axis] + box[axis + 2]) / 2


def is_beyond(box, anchor, axis, sign):
    """Past the anchor's edge and, if above or below, in line with it."""
    is_in_line = axis == 0 or (box[0] < anchor[2] and anchor[0] < box[2])
    return is_in_line and sign * (middle(box, axis) - anchor[axis + 1 + sign]) > 0


def questions(graph):
    """Yield a kind, a question and its box. Each asks for one of two or three things of the same name."""
    by_name = defaultdict(list)
    for o in graph["objects"].values():
        by_name[o["name"]].append([o["x"], o["y"], o["x"] + o["w"], o["y"] + o["h"]])
    smallest = SMALLEST_SHARE * graph["width"] * graph["height"]
    clear = {n: boxes for n, boxes in by_name.items() if all((b[2] - b[0]) * (b[3] - b[1]) > smallest for b in boxes)}
    anchors = {name: boxes[0] for name, boxes in clear.items() if len(boxes) == 1}
    for name, boxes in clear.items():
        if not 2 <= len(boxes) <= 3:
            continue
        for side in ("left", "right"):
            if len(found := [b for b in boxes if (middle(b, 0) < graph["width"] / 2) == (side == "left")]) == 1:
                yield "on the left or right", f"What color is the {name} on the {side}?", found[0]
        for other, anchor in anchors.items():
            for relation, (axis, sign) in RELATIONS.items():
                if len(found := [box for box in boxes if is_beyond(box, anchor, axis, sign)]) == 1:
                    kind = "above or below something" if axis else "to the left or right of something"
                    yield kind, f"What color is the {name} {relation} the {other}?", found[0]


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data_dir", type=Path)
    parser.add_argument("--split", default="val")
    parser.add_argument("--model", default=STARTER_CHECKPOINT)
    args = parser.parse_args()
    reading, plain = Predictor.load(args.model), Predictor.load(args.model)
    plain.network.config.place_tokens = None
    photos, rows = PhotoFolder.of(args.data_dir), defaultdict(list)
    for photo, graph in json_pairs(args.data_dir / f"{args.split}_sceneGraphs.json"):
        if asked := list(questions(graph)):
            maps = ([p.map for p in model(photos(photo), [text for _, text, _ in asked])] for model in (reading, plain))
            for (kind, _, box), *both in zip(asked, *maps, strict=True):
                rows[kind].append(
                    (*both, {"photo": photo, "boxes": [box], "width": graph["width"], "height": graph["height"]})
                )

    print("| The one | Questions | Read | Not read | Centre |\n" + "| --- " * 5 + "|")
    for kind, found in sorted(rows.items()):
        *both, references = zip(*found, strict=True)
        scores = [score_grounding(maps, references, details=True) for maps in both]
        cells = [cell("pointing", s["pointing"], s["intervals"]["pointing"]) for s in [*scores, scores[0]["centre"]]]
        print(f"| {' | '.join([kind, str(len(found)), *cells])} |")


if __name__ == "__main__":
    main()
