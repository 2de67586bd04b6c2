"""Load the model that a command's options name."""

from argparse import Namespace

import transformers

from ..hardware import keep_freed_memory
from ..predictor import Predictor


def load_predictor(args: Namespace) -> Predictor:
    keep_freed_memory()
    transformers.utils.logging.disable_progress_bar()
    return Predictor.load(args.model, args.readout, args.backbone, args.float32, args.int8)
