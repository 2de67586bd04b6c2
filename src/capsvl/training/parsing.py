"""Read a script's options. Later ones win: defaults, the preset, the recipe file, the command line."""

import json
import os
from argparse import Namespace
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, TypeVar

import datasets
import torch
import transformers
import yaml
from transformers import HfArgumentParser, TrainingArguments

from .. import STARTER_CHECKPOINT
from ..errors import InputError, naming
from ..hardware import best_device, keep_freed_memory, native_dtype
from .arguments import PARTS, RunArguments, structured

TRAINER_DEFAULTS = {
    "num_train_epochs": 3.0,
    "per_device_eval_batch_size": 128,
    "warmup_steps": 0.1,
    "weight_decay": 0.01,
    "max_grad_norm": 5.0,
    "logging_steps": 0.05,
    "save_steps": 500,
    "save_total_limit": 2,
    "remove_unused_columns": False,
    "logging_nan_inf_filter": False,  # which would make a GPU wait at every step
    "ddp_find_unused_parameters": False,
    "ddp_broadcast_buffers": False,
}
TABLE_DEFAULTS = {
    "model_name_or_path": STARTER_CHECKPOINT,
    "keep_answers": True,
    "learning_rate": 3e-4,
    "per_device_train_batch_size": 32,
}
STRUCTURED = ("config", "sources", "validation", "held_out")
# A run can resume after these change, since they do not affect its weights.
INCIDENTAL = (
    *("output_dir", "overwrite_", "recipe", "threads", "cache_dir", "local_rank", "run_name", "log", "dataloader_"),
    *("report_to", "disable_tqdm", "save_", "resume_", "hub_", "per_device_eval_"),
    *("faithfulness", "readout", "protocol", "objects", "oracle"),
)
UNSUPPORTED = {
    "label_smoothing_factor": "Trainer would replace the model's loss, which also trains its maps",
    "push_to_hub": "it would upload the whole output folder; use hub_upload.py",
}


Run = TypeVar("Run", bound=RunArguments)


def read_recipe(path: Path, known: set[str], seen: Sequence[Path] = ()) -> dict[str, Any]:
    if path.resolve() in seen:
        raise InputError(f"{path} extends itself")
    try:
        recipe = yaml.safe_load(path.read_bytes())
    except yaml.YAMLError as error:
        raise InputError(f"{path} is not valid YAML: {error}") from error
    if not isinstance(recipe, dict):
        raise InputError(f"{path} must map option names to values")
    parent = recipe.pop("extends", None)
    if unknown := recipe.keys() - known:
        raise InputError(f"{path}: unknown option {next(iter(unknown))!r}")
    base = read_recipe(path.parent / parent, known, [*seen, path.resolve()]) if parent else {}
    with naming(f"{path}, config"):
        return base | recipe | {"config": base.get("config", {}) | (recipe.get("config") or {})}


def _as_flags(options: Mapping[str, Any]) -> list[str]:
    """A recipe goes through the same parser as the command line, and so gets the same checks."""
    flags = []
    for name, value in options.items():
        if value is not None:
            as_is = isinstance(value, str) or not (name in STRUCTURED or isinstance(value, dict))
            values = [json.dumps(value)] if not as_is else value if isinstance(value, list) else [value]
            flags += [f"--{name}", *map(str, values)]
    return flags


def _preset_for(kind: type[RunArguments], checkpoint: str | None, preset: str, flags: Sequence[str]) -> str:
    """A learning rate that suits a small model would wreck a large one."""
    if checkpoint is None or any(flag.startswith("--preset") for flag in flags):
        return preset
    width, presets = kind.checkpoint_config(checkpoint).hidden_size, kind.presets
    return min(presets, key=lambda name: abs(kind.config_class(**presets[name]["config"]).hidden_size - width))


def parse_arguments(kind: type[Run], argv: Sequence[str]) -> tuple[Run, TrainingArguments, dict[str, Any]]:
    """Return the run's options, Trainer's, and the settings that identify the run."""
    parser = HfArgumentParser((kind, TrainingArguments), allow_abbrev=False)
    given = parser.parse_args(argv)
    recipe = read_recipe(Path(given.recipe), set(vars(given))) if given.recipe else {}
    config = recipe.pop("config", {}) | structured(given.config, "config", dict)
    flags = [*_as_flags(recipe), *argv, "--config", json.dumps(config)]

    given, device = parser.parse_args(flags), best_device()
    for name, reason in UNSUPPORTED.items():
        if getattr(given, name):
            raise InputError(f"--{name} is not supported: {reason}")
    on_cpu = given.use_cpu or device.type == "cpu"
    fine_tunes_on_table = getattr(given, "train_file", None) or getattr(given, "validation_file", None)
    fine_tunes_on_table = fine_tunes_on_table and not given.from_scratch
    precision_is_set = given.fp16 or os.environ.get("ACCELERATE_MIXED_PRECISION", "no") != "no"
    parser.set_defaults(
        **TRAINER_DEFAULTS
        | kind.presets[_preset_for(kind, given.model_name_or_path, given.preset, flags)]["options"]
        | (TABLE_DEFAULTS if fine_tunes_on_table else {}),
        use_cpu=on_cpu,
        dataloader_pin_memory=not on_cpu,
        dataloader_num_workers=0 if on_cpu else min(_usable_cores() // 2, 4),
        accelerator_config={"non_blocking": not on_cpu},
        bf16=not precision_is_set and native_dtype(torch.device("cpu") if on_cpu else device) == torch.bfloat16,
    )
    try:
        run, args = parser.parse_args_into_dataclasses(flags, look_for_args_file=False)
    except ValueError as error:
        raise InputError(str(error)) from error
    for name in ("num_scenes", "num_answers", "questions_per_photo"):
        if getattr(run, name) < 1:
            raise InputError(f"--{name} must be at least 1")

    settings = {
        name: value for name, value in vars(parser.parse_args(flags)).items() if not name.startswith(INCIDENTAL)
    }
    args.output_dir, args.do_eval = given.output_dir, given.do_eval  # Trainer has filled in guesses of its own
    stated = parser.parse_args(flags, Namespace(**dict.fromkeys(PARTS)))  # which tells "false" from the default
    run.turned_off = frozenset(part for part in PARTS if getattr(stated, part) is False)
    _set_up_process(run, args)
    return run, args, json.loads(json.dumps(settings | {"processes": args.world_size}, default=str))


def _set_up_process(run: RunArguments, args: TrainingArguments) -> None:
    keep_freed_memory()
    transformers.utils.logging.disable_progress_bar()
    if not args.should_log:
        datasets.disable_progress_bars()
    if args.n_gpu > 1:  # DataParallel would split photos and questions apart
        print("One process uses one GPU. For all of them, start this with `accelerate launch --multi_gpu`.")
        args._n_gpu = 1
    if run.cache_dir:
        os.environ["CAPSVL_CACHE"] = str(run.cache_dir)
    # Unless it is told otherwise, `accelerate launch` leaves even a lone CPU process with one thread.
    launched_alone = "ACCELERATE_MIXED_PRECISION" in os.environ and args.world_size == 1 and args.use_cpu
    if run.threads or (launched_alone and torch.get_num_threads() == 1):
        torch.set_num_threads(run.threads or _usable_cores())


def _usable_cores() -> int:
    allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return min(allowed, torch.cpu.get_capabilities().get("num_physical_cores") or allowed)
