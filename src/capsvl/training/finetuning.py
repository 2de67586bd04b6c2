"""Fine-tune, evaluate and predict: the whole of `run_gqa.py` and `run_vqa.py`."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow.compute as pc
import pyarrow.parquet as pq
import torch
from accelerate import PartialState
from transformers import IntervalStrategy, TrainingArguments
from transformers.trainer_utils import SaveStrategy

from ..data import gqa, vqa
from ..data.files import json_lines, write_json
from ..errors import InputError
from ..modeling_capsvl import CapsVLForQuestionAnswering
from ..predictor import Predictor
from .answers import PRIOR_FILE, build_prior, saved_prior
from .arguments import FinetuningArguments
from .batches import AnswerBatches
from .building import answers_for, build_config, build_model, build_processor
from .corpus import Corpus
from .evaluation import score_run, write_predictions
from .output_folder import RESULTS_FILE, OutputFolder
from .photo_words import PhotoWords
from .run_data import RunData
from .splits import read_splits
from .trained_photos import save_trained_photos
from .trainer import CapsVLTrainer

SUBMISSION_WRITERS = {"gqa": gqa.write_submission, "vqa": vqa.write_submission}


def _has_soft_scores(corpus: Corpus) -> bool:
    return any(pc.any(pc.greater(pc.list_value_length(part["scores"]), 1)).as_py() for part in corpus.scan("scores"))


def _pick_best_epoch(args: TrainingArguments) -> None:
    args.eval_strategy, args.save_strategy = IntervalStrategy.EPOCH, SaveStrategy.EPOCH
    args.load_best_model_at_end, args.metric_for_best_model, args.greater_is_better = True, "answers_accuracy", True


def finetune(
    name: str, layouts: Sequence[str], run: FinetuningArguments, args: TrainingArguments, settings: Mapping[str, Any]
) -> None:
    """`name` is the default output folder's, and `layouts` are the kinds of question file to look for."""
    state = PartialState()
    output = OutputFolder(args.output_dir, name, settings, run.overwrite_output_dir, run.model_name_or_path)
    args.output_dir = str(output.path)
    processor, config = build_processor(run, args), build_config(run)
    if run.faithfulness and run.gqa_spatial_dir:
        raise InputError("--faithfulness paints on photos, so it cannot go with --gqa_spatial_dir")
    if run.readout == "evidence" and config.grounding != "evidence":
        raise InputError("this model has the paper's design, and no word evidence to read")
    data = RunData(run, processor)
    splits = read_splits(data, run, args, layouts)
    train = splits.corpora.get("train")
    watches = args.eval_strategy != IntervalStrategy.NO or args.eval_on_start
    watched = "set_aside" if run.set_aside else "eval" if watches else None
    if train is not None:
        if watched and watched not in splits.corpora:
            raise InputError("evaluating during training needs --do_eval or --set_aside")
        config.use_co_attention = True
        if config.problem_type != "single_label_classification":  # which takes soft scores as a distribution
            config.problem_type = "multi_label_classification" if _has_soft_scores(train) else None
    elif not config.use_co_attention:
        raise InputError(f"{run.model_name_or_path} has had only the first stage of pretraining, so it has no map")
    answers = None if train is None else answers_for(run, train)
    prior = saved_prior(run.model_name_or_path) if train is None else build_prior(train)

    features = {part: data.features(corpus) for part, corpus in splits.corpora.items()}
    if run.without_photos:
        blank = np.zeros_like(next(iter(features.values()))[0][:1, :1])
        features = {part: np.broadcast_to(blank, (len(splits.corpora[part].images), *blank.shape)) for part in features}
    model = build_model(
        CapsVLForQuestionAnswering, run, config, processor, next(iter(features.values())), answers, args.seed
    )
    output.begin(train.digest() if train else "")

    if train is not None:
        batches = {
            part: AnswerBatches(splits.corpora[part].questions(), features[part], processor, model.config, args.seed)
            for part in filter(None, ("train", watched))
        }
        if config.grounding == "evidence":  # which also learns from any captions among the sources
            batches["train"].words = PhotoWords(train, processor.tokenizer)
        if run.set_aside:
            _pick_best_epoch(args)
        CapsVLTrainer(
            model, args, batches["train"], batches.get(watched or ""), run.questions_per_photo
        ).train_or_resume()
    if state.is_main_process:
        model.save_pretrained(output.path)
        processor.save_pretrained(output.path)
        save_trained_photos(output.path, run.model_name_or_path, train)
        if prior is not None:
            pq.write_table(prior, output.path / PRIOR_FILE)

    predictor = Predictor(model.to(args.device), processor, run.readout, torch.bfloat16 if args.bf16 else torch.float32)
    paths: dict[str, Path] = {}
    for part in (part for part in ("eval", "predict") if part in features):
        source = splits.sources.get(part)
        paths[part] = output.path / (
            f"{source.split}_predictions.jsonl" if source and part == "predict" else "predictions.jsonl"
        )
        write_predictions(paths[part], predictor, splits.corpora[part], features[part], not run.gqa_spatial_dir)
        if source and source.format in SUBMISSION_WRITERS and state.is_main_process:
            SUBMISSION_WRITERS[source.format](output.path / f"{source.split}_submission.json", json_lines(paths[part]))
    if state.is_main_process:
        results: dict[str, float | None] = {}
        if "eval" in paths:
            results = score_run(paths["eval"], run, predictor, splits.corpora["eval"], splits.references, prior)
        write_json(output.path / RESULTS_FILE, results)
        print(f"The checkpoint and results are in {output.path}")
