"""What lower precision costs the starter: its answers and pointing against float32, through `capsvl predict`.

    python benchmarks/precision.py DATA [--split val]

DATA is laid out as GQA ships, with scene graphs.
"""

import argparse
import tempfile
from pathlib import Path

from capsvl.cli import main as capsvl
from capsvl.data.files import json_lines
from capsvl.data.schema import Source
from capsvl.data.sources import read_references
from capsvl.metrics import score_predictions

PRECISIONS = {"float32": ["--float32"], "the default": [], "int8": ["--int8"]}


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data_dir", type=Path)
    parser.add_argument("--split", default="val")
    args = parser.parse_args()
    questions = args.data_dir / f"{args.split}_balanced_questions.json"
    references, answers = read_references(Source("gqa", questions, args.split)), {}
    print(f"| {len(references):,} questions | Answers kept | Accuracy | Pointing |\n| --- | --- | --- | --- |")
    for name, flags in PRECISIONS.items():
        with tempfile.TemporaryDirectory() as folder:
            capsvl(["predict", str(questions), "--output", f"{folder}/out.jsonl", *flags])
            lines = list(json_lines(Path(folder, "out.jsonl")))
        answers[name], scores = [line["answer"] for line in lines], score_predictions(lines, references)
        kept = sum(map(str.__eq__, answers[name], answers["float32"])) / len(lines)
        figures = (kept, scores["answers"]["accuracy"], scores["grounding"]["pointing"])
        print(f"| {name} | {' | '.join(f'{100 * figure:.1f}' for figure in figures)} |", flush=True)


if __name__ == "__main__":
    main()
