"""Fine-tune CapsVL on a folder laid out as GQA ships, then evaluate it and predict test-dev.

    accelerate launch examples/run_gqa.py                                   # generated scenes
    accelerate launch examples/run_gqa.py --data_dir gqa --output_dir out
    accelerate launch examples/run_gqa.py --data_dir gqa --model_name_or_path out --do_predict

Every option of transformers' Trainer applies too. See docs/training.md.
"""

import sys

from capsvl.errors import exit_on_bad_input
from capsvl.training.arguments import FinetuningArguments
from capsvl.training.finetuning import finetune
from capsvl.training.parsing import parse_arguments


def main(argv: list[str]) -> None:
    run, args, settings = parse_arguments(FinetuningArguments, argv)
    finetune("gqa", ["gqa"], run, args, settings)


if __name__ == "__main__":
    with exit_on_bad_input():
        main(sys.argv[1:])
