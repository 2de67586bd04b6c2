"""Time each command and script on generated scenes, and on ten times as many, from an empty cache.

    python benchmarks/growth.py [--scenes 40]

Each trains for one epoch. The backbone is small, so that it does not hide the rest.
"""

import argparse
import os
import subprocess
import tempfile
from pathlib import Path

from alternate import run_measured

from capsvl.data.scenes import generate_scenes

EXAMPLES = Path(__file__).parents[1] / "examples"


def commands(folder):
    def script(name):
        flags = ["--data_dir", folder, "--output_dir", folder / name, "--preset", "tiny", "--image_size", 56]
        return [EXAMPLES / f"{name}.py", *flags, "--num_train_epochs", 1]

    yield from ((f"{name}.py", script(name)) for name in ("run_gqa", "run_vqa", "run_pretraining", "run_captions"))
    table, model = folder / "train_balanced_questions.json", ["--model", folder / "run_gqa"]
    yield "capsvl predict", ["-m", "capsvl", "predict", table, "--output", folder / "out.jsonl", *model]
    report = ["--data_dir", folder, "--report", folder / "report.html"]
    yield "capsvl score --report", ["-m", "capsvl", "score", folder / "run_gqa/predictions.jsonl", *report]


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--scenes", type=int, default=40)
    sizes, rows = [parser.parse_args().scenes * factor for factor in (1, 10)], {}
    for size in sizes:
        with tempfile.TemporaryDirectory() as name:
            quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
            for title, command in commands(generate_scenes(Path(name), size)):
                seconds, usage = run_measured(*command, env=os.environ | {"CAPSVL_CACHE": f"{name}/cache"}, **quiet)
                rows.setdefault(title, []).append(f"{seconds:.0f} s, {usage.ru_maxrss / 2**20:.2f} GB")
    print(f"| | {sizes[0]:,} scenes | {sizes[1]:,} scenes |\n| --- | --- | --- |")
    print("\n".join(f"| `{title}` | {' | '.join(cells)} |" for title, cells in rows.items()))


if __name__ == "__main__":
    main()
