"""Pretrain CapsVL with masked words, image-text matching and answers, in the paper's two stages.

    accelerate launch examples/run_pretraining.py                           # generated scenes
    accelerate launch examples/run_pretraining.py --data_dir data --output_dir out
    accelerate launch examples/run_pretraining.py --data_dir data --recipe recipes/paper/pretraining.yaml

Every option of transformers' Trainer applies too. See docs/training.md.
"""

import sys

from capsvl.errors import exit_on_bad_input
from capsvl.training.arguments import PretrainingArguments
from capsvl.training.parsing import parse_arguments
from capsvl.training.pretraining import pretrain


def main(argv: list[str]) -> None:
    pretrain(*parse_arguments(PretrainingArguments, argv))


if __name__ == "__main__":
    with exit_on_bad_input():
        main(sys.argv[1:])
