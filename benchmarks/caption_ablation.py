"""The caption paper's ablation table, and how often each model's caption names the object asked about.

    python benchmarks/caption_ablation.py --data_dir COCO RUN...

Each RUN is an output folder of run_captions.py on COCO, which is laid out as GQA ships. recipes/captions/run.sh makes
them and calls this.
"""

import argparse
from pathlib import Path

from capsvl.data.files import json_lines, json_pairs
from capsvl.data.schema import Source
from capsvl.data.sources import read_references
from capsvl.metrics import bootstrap, score_predictions
from capsvl.score_tables import cell
from capsvl.training.nouns import words_of

# What captions call some of COCO's classes. Any class is also named by its last word, or that word's plural.
OTHER_NAMES = {
    "person": "people man men woman women boy girl child children kid guy lady player skier surfer",
    "airplane": "plane jet",
    "bicycle": "bike",
    "couch": "sofa",
    "tv": "television monitor",
    "refrigerator": "fridge",
    "knife": "knives",
    "oven": "stove",
    "suitcase": "luggage",
    "tennis racket": "racquet",
    "donut": "doughnut",
    "skis": "ski",
    "cow": "cattle",
}


def names(caption, thing):
    words = [thing.split()[-1], *OTHER_NAMES.get(thing, "").split()]
    return not {word + ending for word in words for ending in ("", "s", "es")}.isdisjoint(words_of(caption))


def asked_objects(data_dir, split):
    """For the questions about one kind of object, on photos that have several kinds: that object's name."""
    graphs, asked = dict(json_pairs(data_dir / f"{split}_sceneGraphs.json")), {}
    for name, question in json_pairs(data_dir / f"{split}_balanced_questions.json"):
        objects, pointers = graphs[question["imageId"]]["objects"], question["annotations"]
        things = {objects[i]["name"] for part in ("question", "answer") for i in pointers[part].values()}
        if len(things) == 1 and len({o["name"] for o in objects.values()}) > 1:
            asked[name] = things.pop()
    return asked


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("runs", nargs="+", type=Path)
    parser.add_argument("--data_dir", type=Path, required=True)
    parser.add_argument("--split", default="val")
    args = parser.parse_args()
    references = read_references(Source("gqa", args.data_dir / f"{args.split}_balanced_questions.json", args.split))
    asked = asked_objects(args.data_dir, args.split)
    print(f"{len(references):,} questions; {len(asked):,} ask about one kind of object among several.\n")

    def maps(row):
        return [cell(name, row[name], row["intervals"][name]) for name in ("pointing", "iou_f1")]

    table = [["", "Accuracy", "Pointing", "IoU F1", "Names the object"], ["---"] * 5]
    paths = [run / f"{kind}predictions.jsonl" for kind in ("", "oracle_") for run in args.runs]
    for path in filter(Path.exists, paths):
        scores = score_predictions(json_lines(path), references)
        lines = [line for line in json_lines(path) if line["id"] in asked and "caption" in line]
        named, photos = [names(x["caption"], asked[x["id"]]) for x in lines], [references[x["id"]].photo for x in lines]
        accuracy = cell("", scores["answers"]["accuracy"], scores["answers"]["accuracy_interval"])
        relevance = cell("", bootstrap.mean(named), bootstrap.mean_interval(named, photos, 0)) if lines else ""
        label = path.parent.name + ", human captions (oracle)" * path.name.startswith("oracle")
        table.append([label, accuracy, *maps(scores["grounding"]), relevance])
    table.append(["the centre", "", *maps(scores["grounding"]["centre"]), ""])
    print("\n".join(f"| {' | '.join(row)} |" for row in table))


if __name__ == "__main__":
    main()
