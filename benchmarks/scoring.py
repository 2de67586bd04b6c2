"""Time `capsvl score` at GQA val's size, beside the plain definition on the same files.

python benchmarks/scoring.py [--questions 132000] [--grid 7]
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from alternate import run_measured
from plain_grounding import strict_scores

from capsvl.data import gqa
from capsvl.data.files import json_lines, write_json, write_json_lines
from capsvl.data.schema import Source


def generate(folder, count, side):
    """Records as full as GQA's, 13 to a photo, and attention-like maps with a few regions each."""
    rng, scenes, questions = np.random.default_rng(0), {}, {}
    for photo in range(count // 13 + 1):
        width, height = rng.permutation([500, int(rng.integers(333, 400))]).tolist()
        boxes = rng.integers([0, 0, 20, 20], [width - 100, height - 100, 250, 250], (16, 4)).tolist()
        objects = {f"{photo}-{i}": dict(zip("xywh", box, strict=True)) for i, box in enumerate(boxes)}
        scenes[str(photo)] = {"width": width, "height": height, "objects": objects}
    for number in range(count):
        first, second = (f"{number // 13}-{i}" for i in rng.integers(16, size=2))
        questions[f"{number:08d}"] = {
            "imageId": str(number // 13),
            "question": "What is the animal to the left of the person that is wearing a hat?",
            "answer": str(rng.integers(50)),
            "isBalanced": True,
            "types": {"structural": ("query", "verify")[number % 2], "semantic": "rel", "detailed": "relS"},
            "groups": {"global": str(number % 100), "local": "14-person_left,s"},
            "entailed": [f"{n:08d}" for n in range(number, number + 5)],
            "semantic": [{"operation": "select", "dependencies": [], "argument": f"person ({first})"}] * 3,
            "annotations": {"question": {"9": first}, "answer": {"0": second}, "fullAnswer": {"1": second}},
        }
    write_json(folder / "val_sceneGraphs.json", scenes, indent=None)
    write_json(folder / "val_balanced_questions.json", questions, indent=None)
    lines = ({"id": i, "answer": "1", "map": (rng.random((side, side)) ** 8).round(4).tolist()} for i in questions)
    write_json_lines(folder / "predictions.jsonl", lines)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--questions", type=int, default=132_000)
    parser.add_argument("--grid", type=int, default=7)
    parser.add_argument("--generate", type=Path, help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.generate:
        return generate(args.generate, args.questions, args.grid)

    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        # In its own process, since a child's peak memory starts from its parent's.
        run_measured(__file__, *sys.argv[1:], "--generate", name)
        command = ["score", folder / "predictions.jsonl", "--data_dir", folder, "--output", folder / "scores.json"]
        ours, usage = run_measured("-m", "capsvl", *command, stdout=subprocess.DEVNULL)
        scores = json.loads((folder / "scores.json").read_text())["grounding"]

        start = time.perf_counter()
        references = gqa.references(Source("gqa", folder / "val_balanced_questions.json", "val")).values()
        maps = (line["map"] for line in json_lines(folder / "predictions.jsonl"))
        plain = strict_scores(maps, ({"width": r.width, "height": r.height, "boxes": r.boxes} for r in references))
        theirs = time.perf_counter() - start

    difference = max(abs(scores[key] - value) for key, value in plain.items())
    print(f"capsvl score, every score and interval: {ours:.0f} s, {usage.ru_maxrss / 1024:.0f} MB")
    print(f"the plain definition, seven scores:     {theirs:.0f} s, which is {theirs / ours:.1f} times as long")
    print(f"largest difference between their scores: {difference:.1e}")
    sys.exit(difference > 1e-12)


if __name__ == "__main__":
    main()
