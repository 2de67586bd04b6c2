"""Train the question-relevant caption model, on human captions and then on its own, then evaluate it and predict.

    accelerate launch examples/run_captions.py                                # generated scenes
    accelerate launch examples/run_captions.py --data_dir vqa --output_dir out
    accelerate launch examples/run_captions.py --data_dir vqa --recipe recipes/paper/captions.yaml --oracle

The data folder has GQA's or VQA's question files, and COCO's captions_train2014.json.
The options of transformers' Trainer apply too, but for compiling and gradient checkpointing. See docs/captions.md.
"""

import sys

from capsvl.errors import exit_on_bad_input
from capsvl.training.arguments import CaptionArguments
from capsvl.training.captioning import train_captions
from capsvl.training.parsing import parse_arguments


def main(argv: list[str]) -> None:
    train_captions(*parse_arguments(CaptionArguments, argv))


if __name__ == "__main__":
    with exit_on_bad_input():
        main(sys.argv[1:])
