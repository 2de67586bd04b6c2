"""How much the loader and Trainer add to a pretraining step. It prints a row for each stage; speed.py runs it.

python benchmarks/trainer_overhead.py GQA PRESET BATCH STEPS
"""

import contextlib
import io
import statistics
import sys
import tempfile
import time
from collections import defaultdict
from unittest.mock import patch

import torch
from accelerate import Accelerator
from accelerate.optimizer import AcceleratedOptimizer

from capsvl.training.arguments import PretrainingArguments
from capsvl.training.parsing import parse_arguments
from capsvl.training.pretraining import pretrain
from capsvl.training.trainer import CapsVLTrainer

WARM_UP = 2


def main(data_dir, preset, batch, steps):
    spans = defaultdict(list)

    def timed(owner, name):
        function = getattr(owner, name)

        def wrapper(self, *args, **kwargs):
            start, result = time.perf_counter(), function(self, *args, **kwargs)
            if torch.accelerator.is_available():
                torch.accelerator.synchronize()
            spans[name].append((start, time.perf_counter() - start))
            return result

        return patch.object(owner, name, wrapper)

    flags = ["--data_dir", data_dir, "--preset", preset, "--per_device_train_batch_size", batch, "--max_steps", steps]
    flags += ["--sources", "[{format: gqa, file: val_balanced_questions.json}]", "--max_validation_rows", "8"]
    flags += ["--save_strategy", "no", "--logging_steps", "50", "--disable_tqdm", "true", "--eval_strategy", "steps"]
    with (
        tempfile.TemporaryDirectory() as folder,
        contextlib.redirect_stdout(io.StringIO()),
        timed(CapsVLTrainer, "compute_loss"),
        timed(Accelerator, "backward"),
        timed(AcceleratedOptimizer, "step"),
    ):
        pretrain(*parse_arguments(PretrainingArguments, [*flags, "--eval_steps", "1e6", "--output_dir", folder]))
    for stage in (1, 2):
        numbers = range((stage - 1) * int(steps) + WARM_UP, stage * int(steps) - 1)
        forward, backward, update = ([spans[n][i][1] for i in numbers] for n in ("compute_loss", "backward", "step"))
        whole = statistics.mean(spans["compute_loss"][i + 1][0] - spans["compute_loss"][i][0] for i in numbers)
        model, optimiser = statistics.mean(forward) + statistics.mean(backward), statistics.mean(update)
        added = f"{(whole - model - optimiser) / model:.1%} | {optimiser / model:.1%}"
        print(f"| {preset}, stage {stage}, {batch} texts | {model:.2f} | {added} |")


if __name__ == "__main__":
    main(*sys.argv[1:])
