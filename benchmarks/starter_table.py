"""The starter's results table: any number of models, beside the centre, on the same questions.

    python benchmarks/starter_table.py --coco COCO --gqa GQA --output runs/table starter blip OTHER_CHECKPOINT

`starter` and checkpoints go through `capsvl predict`, and `blip` through its example. Predictions that are already in
the output folder are used as they are.
"""

import argparse
import subprocess
import sys
from pathlib import Path

from capsvl import STARTER_CHECKPOINT
from capsvl.data import gqa
from capsvl.data.files import json_lines
from capsvl.data.schema import Source
from capsvl.metrics import score_predictions
from capsvl.score_tables import cell

BLIP = Path(__file__).parents[1] / "examples/run_blip_gradcam.py"
LABELS = {"accuracy": "accuracy", "pointing": "pointing", "iou_f1": "IoU F1", "swap_margin": "swap margin"}


def predictions(model, name, data_dir, split, output):
    path = output / Path(model).name / f"{name}_{split}.jsonl"
    if not path.exists():
        if model == "blip":
            command = [BLIP, "--data_dir", data_dir, "--split", split, *["--answers_only"] * (split == "testdev")]
        else:
            checkpoint = STARTER_CHECKPOINT if model == "starter" else model
            command = ["-m", "capsvl", "predict", data_dir / f"{split}_balanced_questions.json", "--model", checkpoint]
        subprocess.run([sys.executable, *command, "--output", path], check=True)
    return json_lines(path)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("models", nargs="+")
    for option in ("--coco", "--gqa", "--output"):
        parser.add_argument(option, type=Path, required=True)
    parser.add_argument("--split", default="val", help="dev, to choose settings; then test-dev is left out")
    parser.add_argument("--no_testdev", action="store_true")
    args = parser.parse_args()
    parts = [
        ("COCO", "coco", args.split, "all", lambda r: True, ["accuracy"]),
        ("COCO, one object", "coco", args.split, "all", lambda r: len(r.boxes) == 1, list(LABELS)[1:]),
        ("COCO, several objects", "coco", args.split, "all", lambda r: len(r.boxes) > 1, ["iou_f1"]),
        ("GQA, answer objects", "gqa", args.split, "answer", lambda r: r.answer_boxes, ["pointing", "iou_f1"]),
    ]
    if args.split == "val" and not args.no_testdev:
        parts.append(("GQA test-dev", "gqa", "testdev", "all", lambda r: True, ["accuracy"]))

    table = [["", "Questions", *(Path(model).name for model in args.models), "centre"]]
    for title, name, split, objects, wanted, metrics in parts:
        data_dir, columns = getattr(args, name), []
        references = gqa.references(Source("gqa", data_dir / f"{split}_balanced_questions.json", split))
        references = {i: reference for i, reference in references.items() if wanted(reference)}
        for model in args.models:
            lines = (
                line for line in predictions(model, name, data_dir, split, args.output) if line["id"] in references
            )
            scores = score_predictions(lines, references, objects=objects)
            answers, grounding = scores["answers"], scores["grounding"]
            grounding["intervals"]["accuracy"] = answers["accuracy_interval"]
            columns.append(grounding | {"accuracy": answers["accuracy"]})
        for metric in metrics:
            cells = (
                cell(metric, c[metric], c["intervals"][metric]) if metric in c else ""
                for c in [*columns, grounding["centre"]]
            )
            table.append([f"{title}: {LABELS[metric]}", f"{len(references):,}", *cells])
    table.insert(1, ["---"] * len(table[0]))
    print("\n".join(f"| {' | '.join(row)} |" for row in table))


if __name__ == "__main__":
    main()
