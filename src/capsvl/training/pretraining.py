"""The two stages of pretraining: the whole of `run_pretraining.py`."""

import copy
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from accelerate import PartialState
from transformers import IntervalStrategy, TrainingArguments

from ..data.files import write_json
from ..data.schema import Source
from ..data.sources import discover
from ..errors import InputError
from ..modeling_capsvl import CapsVLForPreTraining
from .arguments import PretrainingArguments
from .batches import PretrainingBatches
from .building import answers_for, build_config, build_model, build_processor
from .corpus import Corpus
from .output_folder import RESULTS_FILE, OutputFolder
from .photo_words import PhotoWords
from .run_data import RunData
from .trained_photos import save_trained_photos
from .trainer import CapsVLTrainer


def _default_sources(found: list[Source]) -> list[Source]:
    """Every training file, but no question twice: VQA v2 holds v1's, and GQA's `train_all` holds the balanced ones."""
    train = [source for source in found if source.split == "train"]
    has_v2 = any(source.file.name.startswith("v2_") for source in train)
    return [source for source in train if not (has_v2 and source.file.name.startswith("OpenEnded_"))]


def _read_corpora(data: RunData, run: PretrainingArguments) -> tuple[Corpus, Corpus]:
    found = discover(data.folder)
    sources = data.sources("sources") or _default_sources(found)
    if not sources:
        raise InputError(f"{data.folder} has no training file with a known name; list yours with --sources")
    for source in sources:
        PartialState().print(f"Training on {source.file} ({source.format})")
    train = data.corpus(sources)
    named = [data.corpus(data.sources("validation"))] if run.validation else []
    # Any evaluation file in the folder may be used after fine-tuning, so its photos stay out now.
    others = [s for s in found if not s.split.startswith("train") and s.file not in {t.file.resolve() for t in sources}]
    train = data.without_evaluation_photos(train, named, others)
    if named:
        validation = named[0]
    else:
        rows_a_photo = len(train) / len(train.photo_names())
        train, validation = train.split_by_photo(max(min(len(train) / 20, run.max_validation_rows), 3 * rows_a_photo))
    sample = np.sort(np.random.default_rng(0).permutation(len(validation))[: run.max_validation_rows])
    return train.compact(), validation.where(sample).compact()


def pretrain(run: PretrainingArguments, args: TrainingArguments, settings: Mapping[str, Any]) -> None:
    state = PartialState()
    if run.stage == "2" and not run.model_name_or_path:
        raise InputError("stage 2 freezes the encoders, so it needs stage 1's checkpoint as --model_name_or_path")
    output = OutputFolder(args.output_dir, "pretraining", settings, run.overwrite_output_dir, run.model_name_or_path)
    processor = build_processor(run, args)
    build_config(run)
    data = RunData(run, processor)
    corpora = _read_corpora(data, run)
    answers = answers_for(run, corpora[0], needed=False)
    features = [data.features(corpus) for corpus in corpora]
    output.begin(corpora[0].digest())

    for stage in (1, 2) if run.stage == "both" else (int(run.stage),):
        folder = output.path / "stage1" if (stage, run.stage) == (1, "both") else output.path
        finished = (folder / RESULTS_FILE).exists()
        state.wait_for_everyone()
        if not finished:
            config = build_config(run)
            config.update({"use_co_attention": stage == 2, "problem_type": None})
            model = build_model(CapsVLForPreTraining, run, config, processor, features[0], answers, args.seed + stage)
            stage_args = copy.copy(args)
            stage_args.output_dir = str(folder)
            if run.stage == "both" and Path(args.resume_from_checkpoint or "").resolve().parent != folder.resolve():
                stage_args.resume_from_checkpoint = None
            if args.eval_strategy == IntervalStrategy.NO:
                stage_args.eval_strategy = IntervalStrategy.EPOCH
            if stage == 2:
                model.capsvl.freeze_encoders()
                stage_args.num_train_epochs = run.stage2_epochs or args.num_train_epochs / (
                    2 if run.stage == "both" else 1
                )
            train, validation = (
                PretrainingBatches(*part, processor, model.config, args.seed + stage)
                for part in zip(corpora, features, strict=True)
            )
            if stage == 1 and config.grounding == "evidence":
                train.words = PhotoWords(corpora[0], processor.tokenizer)
            state.print(f"Stage {stage}: {len(train):,} texts on {len(corpora[0].images):,} photos")
            trainer = CapsVLTrainer(model, stage_args, train, validation, run.questions_per_photo)
            trainer.train_or_resume()
            metrics = trainer.evaluate()
            if state.is_main_process:
                model.save_pretrained(folder)
                processor.save_pretrained(folder)
                save_trained_photos(folder, run.checkpoints, corpora[0])
                write_json(
                    folder / RESULTS_FILE, {name.removeprefix("eval_"): value for name, value in metrics.items()}
                )
            state.wait_for_everyone()
        run = replace(run, model_name_or_path=str(folder), text_init=None, visual_init=None)
    state.print(f"The checkpoint and results are in {output.path}")
