"""Predict a corpus on any number of processes, then score it and draw some of it."""

import random
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from accelerate import PartialState
from accelerate.utils import gather_object
from tqdm.auto import tqdm

from ..data.feature_cache import Features, stack_features
from ..data.files import json_lines, write_json, write_json_lines
from ..faithfulness import measure_faithfulness
from ..figures import Panel, save_panels
from ..metrics import Reference, score_predictions
from ..metrics.bootstrap import mean
from ..metrics.scorecard import credit_for
from ..photos import photo_size
from ..predictor import QUESTIONS_AT_ONCE, Predictor
from ..score_tables import format_scores
from .answers import prior_answers
from .arguments import FinetuningArguments
from .caption_batches import HumanCaptions
from .corpus import Corpus
from .splits import Splits

SAMPLES = 12
GROUNDING_KEYS = [
    "pointing",
    *(f"{rule}_{part}" for rule in ("overlap", "iou") for part in ("precision", "recall", "f1")),
]


def in_turns(rows: np.ndarray, work: Callable[[np.ndarray], list[Any]], title: str) -> Iterator[Any]:
    """Processes take turns at the batches of rows, and each gets every result, in order."""
    state = PartialState()
    starts = range(0, len(rows), QUESTIONS_AT_ONCE * state.num_processes)
    for start in tqdm(starts, title, unit="batch", disable=not state.is_main_process, leave=False):
        batch = rows[start + state.process_index * QUESTIONS_AT_ONCE :][:QUESTIONS_AT_ONCE]
        yield from gather_object(work(batch) if len(batch) else [])


def write_predictions(
    path: Path,
    predictor: Predictor,
    corpus: Corpus,
    features: Features,
    has_photos: bool,
    oracle: HumanCaptions | None = None,
) -> None:
    """One line for each row, photo by photo. Every process helps, and the first one writes."""

    def predict(batch: np.ndarray) -> list[dict[str, Any]]:
        columns = corpus.take(batch)
        images, firsts, index = np.unique(corpus.image_of[batch], return_index=True, return_inverse=True)
        photos = [corpus.photos[photo] for photo in corpus.photo_of[batch[firsts]]]
        captions = [oracle.of(photo, predictor.model.config.num_captions) for photo in photos] if oracle else None
        sizes = [photo_size(corpus.images[image]) for image in images] if has_photos else None
        grids = stack_features(features, images.tolist())
        predictions = predictor.from_features(grids, columns["text"], index.tolist(), sizes, captions)
        return [prediction.record(name) for prediction, name in zip(predictions, columns["id"], strict=True)]

    records = in_turns(corpus.rows[np.argsort(corpus.image_of[corpus.rows], kind="stable")], predict, "Predicting")
    if PartialState().is_main_process:
        write_json_lines(path, records)
    else:
        for _ in records:
            pass


def _answer_baselines(references: Mapping[str, Reference], prior: pa.Table | None, vocabulary: set[str]) -> dict:
    answered = {i: r for i, r in references.items() if r.balanced and credit_for("", r) is not None}
    guesses = prior_answers(prior, answered) if prior is not None and answered else {}
    accepted = (r.human_answers or r.credit or [str(r.answer)] for r in answered.values())
    return {
        "prior_accuracy": mean([credit_for(guess, answered[i]) or 0.0 for i, guess in guesses.items()]),
        "answer_coverage": mean([not vocabulary.isdisjoint(answers) for answers in accepted]),
    }


def _flat_results(scores: Mapping[str, Any]) -> dict[str, float | None]:
    """The headline fractions. `scores.json` has the rest."""
    answers, grounding = scores["answers"], scores["grounding"]
    results = {name: answers.get(name) for name in ("answer_coverage", "binary", "open", "consistency")}
    results |= {f"accuracy_{kind}": row["accuracy"] for kind, row in answers["by_answer_type"].items()}
    for prefix, row in (("", grounding), ("centre_", grounding["centre"]), ("constant_", grounding["constant"])):
        results |= {prefix + name: row.get(name) for name in (*GROUNDING_KEYS, "rank_correlation", "emd")}
    available = {name: value for name, value in results.items() if value is not None}
    return {"accuracy": answers["accuracy"], "prior_accuracy": answers["prior_accuracy"], **available}


def score_run(
    predictions: Path, run: FinetuningArguments, predictor: Predictor, splits: Splits, prior: pa.Table | None
) -> dict[str, float | None]:
    """Print the table, write `scores.json` and `samples.png` beside the predictions, and return the flat results."""
    corpus, references = splits.corpora["eval"], splits.references
    scores = score_predictions(json_lines(predictions), references, run.protocol, run.objects)
    scores["answers"] |= _answer_baselines(references, prior, set(predictor.model.config.label2id))
    if not run.gqa_spatial_dir:
        files = {row["id"]: row["image"] for part in corpus.scan("id", "image") for row in part.to_pylist()}
        boxed = [i for i, reference in references.items() if reference.boxes_of(run.objects)]
        if run.faithfulness:
            questions = [(files[i], references[i].question) for i in boxed]
            scores["faithfulness"] = measure_faithfulness(predictor, questions, run.faithfulness)
        shown = set(random.Random(0).sample(boxed or list(references), min(SAMPLES, len(boxed or references))))
        records = [record for record in json_lines(predictions) if record["id"] in shown]
        panels = [Panel.scored(files[r["id"]], r, references[r["id"]], run.objects) for r in records]
        save_panels(panels, predictions.with_name("samples.png"), columns=4)
    write_json(predictions.with_name("scores.json"), scores)
    print(f"\n{format_scores(scores)}\n")
    return _flat_results(scores)


def score_oracle(
    folder: Path,
    run: FinetuningArguments,
    predictor: Predictor,
    splits: Splits,
    features: Features,
    human: HumanCaptions,
) -> dict[str, float | None]:
    """Evaluate a caption model that is handed the photos' human captions. Every file and key says "oracle"."""
    path = folder / "oracle_predictions.jsonl"
    write_predictions(path, predictor, splits.corpora["eval"], features, not run.gqa_spatial_dir, human)
    if not PartialState().is_main_process:
        return {}
    scores = score_predictions(json_lines(path), splits.references, run.protocol, run.objects)
    write_json(folder / "oracle_scores.json", scores)
    print(f"ORACLE: the model was given each evaluated photo's human captions.\n{format_scores(scores)}\n")
    own = {"accuracy": scores["answers"]["accuracy"]} | {name: scores["grounding"][name] for name in GROUNDING_KEYS}
    return {f"oracle_{name}": value for name, value in own.items() if value is not None}
