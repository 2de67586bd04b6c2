"""Fine-tune, evaluate and predict: the whole of `run_gqa.py` and `run_vqa.py`, and the frame of `run_captions.py`."""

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
from ..data.feature_cache import Features
from ..data.files import json_lines, write_json
from ..errors import InputError
from ..modeling_capsvl import CapsVLForQuestionAnswering
from ..predictor import Predictor
from ..readouts import check_readout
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


class AnswerRun:
    """The steps of any run that answers questions, in their order. Creating one checks its options and reads its text.

    `name` is the default output folder's, and `layouts` are the kinds of question file to look for.
    """

    def __init__(
        self,
        name: str,
        layouts: Sequence[str],
        run: FinetuningArguments,
        args: TrainingArguments,
        settings: Mapping[str, Any],
    ) -> None:
        self.run, self.args = run, args
        self.output = OutputFolder(args.output_dir, name, settings, run.overwrite_output_dir, run.model_name_or_path)
        args.output_dir = str(self.output.path)
        self.processor, self.config = build_processor(run, args), build_config(run)
        if run.faithfulness and run.gqa_spatial_dir:
            raise InputError("--faithfulness paints on photos, so it cannot go with --gqa_spatial_dir")
        check_readout(run.readout, self.config)
        self.data = RunData(run, self.processor)
        self.splits = read_splits(self.data, run, args, layouts)
        watches = args.eval_strategy != IntervalStrategy.NO or args.eval_on_start
        self.watched = "set_aside" if run.set_aside else "eval" if watches else None
        if "train" in self.splits.corpora and self.watched and self.watched not in self.splits.corpora:
            raise InputError("evaluating during training needs --do_eval or --set_aside")

    def prepare(self) -> None:
        """Compute the prior and the features."""
        corpora = self.splits.corpora
        self.prior = build_prior(corpora["train"]) if "train" in corpora else saved_prior(self.run.model_name_or_path)
        self.features: dict[str, Any] = {part: self.data.features(corpus) for part, corpus in corpora.items()}
        if self.run.without_photos:
            blank = np.zeros_like(self.any_features[0][:1, :1])
            self.features = {p: np.broadcast_to(blank, (len(c.images), *blank.shape)) for p, c in corpora.items()}

    @property
    def any_features(self) -> Features:
        return next(iter(self.features.values()))

    def begin(self, *more_text: Corpus) -> None:
        self.output.begin("".join(c.digest() for c in (self.splits.corpora.get("train"), *more_text) if c))

    def batches(self, kind: type, model: Any) -> dict[str, Any]:
        corpora, seed = self.splits.corpora, self.args.seed
        return {
            part: kind(corpora[part].questions(), self.features[part], self.processor, model.config, seed)
            for part in filter(None, ("train", self.watched))
        }

    def train(self, model: Any, batches: Mapping[str, Any], args: TrainingArguments, optimizer: Any = None) -> None:
        if self.run.set_aside:
            args.eval_strategy, args.save_strategy = IntervalStrategy.EPOCH, SaveStrategy.EPOCH
            args.load_best_model_at_end, args.greater_is_better = True, True
            args.metric_for_best_model = "answers_accuracy"
        validation = batches.get(self.watched or "")
        CapsVLTrainer(
            model, args, batches["train"], validation, self.run.questions_per_photo, optimizer
        ).train_or_resume()

    def save(self, model: Any, folder: Path) -> None:
        if PartialState().is_main_process:
            model.save_pretrained(folder)
            self.processor.save_pretrained(folder)
            save_trained_photos(folder, self.run.checkpoints, self.splits.corpora.get("train"))
            if self.prior is not None:
                pq.write_table(self.prior, folder / PRIOR_FILE)

    def predictor(self, model: Any) -> Predictor:
        dtype = torch.bfloat16 if self.args.bf16 else torch.float32
        return Predictor(model.to(self.args.device), self.processor, self.run.readout, dtype)

    def predict_and_score(self, model: Any) -> dict[str, float | None]:
        """Write predictions and submissions. Return the results, on the main process."""
        splits, folder, is_main = self.splits, self.output.path, PartialState().is_main_process
        predictor = self.predictor(model)
        for part in (part for part in ("eval", "predict") if part in self.features):
            source = splits.sources.get(part)
            path = folder / (
                f"{source.split}_predictions.jsonl" if source and part == "predict" else "predictions.jsonl"
            )
            write_predictions(path, predictor, splits.corpora[part], self.features[part], not self.run.gqa_spatial_dir)
            if source and source.format in SUBMISSION_WRITERS and is_main:
                SUBMISSION_WRITERS[source.format](folder / f"{source.split}_submission.json", json_lines(path))
        if "eval" not in self.features or not is_main:
            return {}
        return score_run(folder / "predictions.jsonl", self.run, predictor, splits, self.prior)

    def finish(self, results: Mapping[str, float | None]) -> None:
        if PartialState().is_main_process:
            write_json(self.output.path / RESULTS_FILE, results)
            print(f"The checkpoint and results are in {self.output.path}")


def _has_soft_scores(corpus: Corpus) -> bool:
    return any(pc.any(pc.greater(pc.list_value_length(part["scores"]), 1)).as_py() for part in corpus.scan("scores"))


def finetune(
    name: str, layouts: Sequence[str], run: FinetuningArguments, args: TrainingArguments, settings: Mapping[str, Any]
) -> None:
    job = AnswerRun(name, layouts, run, args, settings)
    train, config = job.splits.corpora.get("train"), job.config
    if train is not None:
        config.use_co_attention = True
        if config.problem_type != "single_label_classification":  # which takes soft scores as a distribution
            config.problem_type = "multi_label_classification" if _has_soft_scores(train) else None
    elif not config.use_co_attention:
        raise InputError(f"{run.model_name_or_path} has had only the first stage of pretraining, so it has no map")
    answers = None if train is None else answers_for(run, train)
    job.prepare()
    model = build_model(CapsVLForQuestionAnswering, run, config, job.processor, job.any_features, answers, args.seed)
    job.begin()
    if train is not None:
        batches = job.batches(AnswerBatches, model)
        if config.grounding == "evidence":  # which also learns from any captions among the sources
            batches["train"].words = PhotoWords(train, job.processor.tokenizer)
        job.train(model, batches, args)
    job.save(model, job.output.path)
    job.finish(job.predict_and_score(model))
