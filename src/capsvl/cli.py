"""The `capsvl` command's options. Nothing heavy is imported until a subcommand runs."""

import argparse
import importlib
from collections.abc import Sequence
from pathlib import Path

from . import STARTER_CHECKPOINT, __version__
from .errors import exit_on_bad_input
from .readouts import READOUTS


def _add_model(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--model", default=STARTER_CHECKPOINT, help="a checkpoint's folder or Hub id (default: the starter)")
    add("--readout", choices=READOUTS, help="how to read the map (default: the model's own)")
    add("--backbone", help="a local copy of the model's backbone, for a machine with no network")
    add = parser.add_mutually_exclusive_group().add_argument
    add("--float32", action="store_true", help="even where the hardware runs bfloat16 natively")
    add("--int8", action="store_true", help="faster for large models, on a CPU that runs bfloat16 natively")


def _add_ask(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("photo", type=Path)
    add("questions", nargs="+", metavar="question")
    add("--json", action="store_true", help="print the lines that `predict` writes")
    add("--save", type=Path, metavar="FIGURE.png", help="draw the photo with each map, its boxes and its answer")
    _add_model(parser)


def _add_predict(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "table",
        type=Path,
        help="CSV, JSON Lines, JSON or Parquet with image, question and optionally id; or GQA's file",
    )
    add("--output", type=Path, required=True, metavar="OUT.jsonl", help="one line for each row, in order")
    add("--overwrite", action="store_true", help="replace an existing output")
    _add_model(parser)


def _add_demo(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--port", type=int, help="on 127.0.0.1 (default: the first free one from 7860)")
    _add_model(parser)


def _add_score(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("predictions", type=Path, help='JSON Lines with "id", and "answer", "map" or both; or a submission file')
    add("--data_dir", type=Path, required=True, help="a folder laid out as GQA or VQA ships")
    add("--split", default="val", help="default: val")
    add("--layout", choices=["gqa", "vqa_v2", "vqa_v1"], help="which questions, if the folder has several kinds")
    add("--objects", choices=["all", "answer", "question"], default="all", help="whose boxes count (default: all)")
    add("--protocol", choices=["strict", "published"], default="strict", help="default: strict")
    add("--random", action="store_true", help="add a column of random maps")
    add("--seed", type=int, default=0, help="for the intervals and the random maps")
    add("--hat_dir", type=Path, help="VQA-HAT's maps, for rank correlation")
    add("--vqa_x_dir", type=Path, help="VQA-X's masks, for earth mover's distance")
    add("--only_human_maps", action="store_true", help="expect predictions only for the questions with such maps")
    add("--output", type=Path, help="write every score to this JSON file (default: beside the report)")
    add("--report", type=Path, help="write a self-contained HTML report")
    add(
        "--model", help="a CapsVL checkpoint, whose capsules the report shows (default: the one beside the predictions)"
    )
    add("--backbone", help="a local copy of that checkpoint's backbone, for a machine with no network")
    add("--submission", type=Path, help="write the answers in the evaluation server's format")


def build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("capsvl", description="Answer questions about photos, and show the evidence.")
    parser.add_argument("--version", action="version", version=__version__)
    commands = parser.add_subparsers(dest="command", required=True)
    for name, add_options, summary in (
        ("ask", _add_ask, "answer questions about a photo"),
        ("predict", _add_predict, "answer every row of a table"),
        ("score", _add_score, "score any model's answers and maps"),
        ("demo", _add_demo, "serve a page for asking, to this computer only"),
    ):
        add_options(commands.add_parser(name, help=summary, description=summary, allow_abbrev=False))
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    args = build_parser().parse_args(argv)
    with exit_on_bad_input():
        return importlib.import_module(f".commands.{args.command}", __package__).run(args)
