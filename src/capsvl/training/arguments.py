"""The scripts' options. Later ones win: defaults, the preset, the recipe file, the command line."""

import json
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar

import datasets
import torch
import transformers
import yaml
from transformers import HfArgumentParser, TrainingArguments

from .. import STARTER_CHECKPOINT
from ..configuration_capsvl import CapsVLConfig
from ..errors import InputError, naming
from ..hardware import best_device, keep_freed_memory, native_dtype
from ..metrics.grounding import PROTOCOLS
from ..metrics.reference import OBJECTS
from ..readouts import READOUTS
from .presets import PRESETS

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
    *("faithfulness", "readout", "protocol", "objects"),
)
UNSUPPORTED = {
    "label_smoothing_factor": "Trainer would replace the model's loss, which also trains its maps",
    "push_to_hub": "it would upload the whole output folder; use hub_upload.py",
}


def option(default: Any, help: str, **more: Any) -> Any:
    return field(default=default, metadata={"help": help, **more})


@dataclass
class RunArguments:
    recipe: str | None = option(None, "a YAML file of any of these options; `extends` names another recipe")
    data_dir: Path | None = option(None, "the data folder (default: generated scenes)")
    num_scenes: int = option(500, "how many training scenes to generate")
    sources: str | None = option(None, "training text, as a YAML list of {format, file, split, images, columns}")
    held_out: str | None = option(None, "more sources, whose photos are kept out of training")
    image_data: Path | None = option(None, "Visual Genome's image_data.json (default: the data folder's)")
    keep_evaluation_photos: bool = option(False, "train on evaluation photos too, which inflates every score")
    gqa_spatial_dir: Path | None = option(None, "use GQA's own HDF5 features in place of photos")
    cache_dir: Path | None = option(
        None, "where features and rows are kept (default: $CAPSVL_CACHE or ~/.cache/capsvl)"
    )

    model_name_or_path: str | None = option(None, "a checkpoint to start from")
    preset: str = option(
        "small", "a new model's size, learning rate and batch; a checkpoint takes the nearest's", choices=list(PRESETS)
    )
    config: str | None = option(None, "CapsVLConfig fields, as YAML: '{num_capsules: 32}'")
    backbone: str | None = option(None, "a new model's frozen backbone, or a local copy of a checkpoint's")
    image_size: int | None = option(None, "the side that photos are resized to (default: the preset's or checkpoint's)")
    tokenizer_name: str = option("google-bert/bert-base-uncased", "a new model's tokenizer")
    word_vectors: str = option("sentence-transformers/all-MiniLM-L6-v2", "whose embeddings word evidence starts from")
    text_init: str | None = option(None, "a BERT model whose embeddings and last layers start the text encoder")
    visual_init: str | None = option(None, "a ViT model whose last layers start the visual encoder")
    num_answers: int = option(3129, "how many of the commonest training answers the model can give")
    keep_answers: bool = option(False, "also keep the checkpoint's answers (default: only with a table)")
    answer_vocabulary: Path | None = option(None, "a JSON list of answers, in place of the commonest")

    questions_per_photo: int = option(8, "how many of a photo's texts stay together in a batch, sharing its work")
    threads: int | None = option(None, "CPU threads for each process (default: all, if there is one process)")
    overwrite_output_dir: bool = option(False, "replace an earlier run in the output folder")

    @property
    def tables(self) -> dict[str, Path]:
        """A user's own tables, by split."""
        return {}


@dataclass
class FinetuningArguments(RunArguments):
    train_split: str = option("train", "train_all reads GQA's sharded questions")
    eval_split: str | None = option(None, "default: val, or failing that a tenth of the training photos")
    predict_split: str | None = option(None, "default: testdev or test-dev")
    set_aside: int = option(0, "keep this many training questions apart, and pick the best epoch on them")
    readout: str | None = option(None, "how to read the map (default: the model's own)", choices=list(READOUTS))
    protocol: str = option("strict", "how maps are matched with boxes", choices=PROTOCOLS)
    objects: str = option("all", "whose boxes count", choices=OBJECTS)
    without_photos: bool = option(False, "blank every photo, for the question-only baseline")
    faithfulness: int = option(0, "measure the readout's faithfulness on this many questions")


@dataclass
class VqaArguments(FinetuningArguments):
    train_file: Path | None = option(None, "your own table of image, question and answer, in place of --data_dir")
    validation_file: Path | None = option(None, "a table to evaluate on (default: a tenth of --train_file's photos)")
    from_scratch: bool = option(False, "with a table, train a new model in place of fine-tuning the starter")
    vqa_version: int | None = option(None, "default: 1 with --hat_dir, else 2 if the folder has it", choices=[1, 2])
    hat_dir: Path | None = option(None, "VQA-HAT's maps, for rank correlation")
    vqa_x_dir: Path | None = option(None, "VQA-X's masks, for earth mover's distance")
    only_human_maps: bool = option(False, "evaluate only on the questions that have such maps")

    @property
    def tables(self) -> dict[str, Path]:
        return {split: path for split, path in (("train", self.train_file), ("val", self.validation_file)) if path}


@dataclass
class PretrainingArguments(RunArguments):
    stage: str = option(
        "both", "1 trains the encoders; 2 freezes them and adds co-attention", choices=["1", "2", "both"]
    )
    stage2_epochs: float | None = option(None, "default: half of --num_train_epochs, which is stage 1's")
    validation: str | None = option(None, "sources to validate on (default: a twentieth of the training photos)")
    max_validation_rows: int = option(5000, "validate on a fixed sample of this size")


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


def structured(text: str | None, name: str, kind: type) -> Any:
    """The value of an option that is written in YAML."""
    try:
        value = kind() if text is None else yaml.safe_load(text)
    except yaml.YAMLError as error:
        raise InputError(f"--{name} is not valid YAML: {error}") from error
    if not isinstance(value, kind):
        raise InputError(f"--{name} must be a YAML {kind.__name__}, and is {text!r}")
    return value


def _preset_for(checkpoint: str | None, preset: str, flags: Sequence[str]) -> str:
    """A learning rate that suits a small model would wreck a large one."""
    if checkpoint is None or any(flag.startswith("--preset") for flag in flags):
        return preset
    width = CapsVLConfig.from_pretrained(checkpoint).hidden_size
    return min(PRESETS, key=lambda name: abs(CapsVLConfig(**PRESETS[name]["config"]).hidden_size - width))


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
        | PRESETS[_preset_for(given.model_name_or_path, given.preset, flags)]["options"]
        | (TABLE_DEFAULTS if fine_tunes_on_table else {}),
        use_cpu=on_cpu,
        dataloader_pin_memory=not on_cpu,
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
