"""Match a stream of predictions to references by id, and give every score that they allow."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np

from ..errors import InputError, naming, some
from . import bootstrap
from .gqa import accuracy_by, gqa_grounding, score_gqa
from .grounding import GroundingScorer
from .maps import as_heads
from .reference import Reference
from .vqa import normalize_answer, vqa_accuracy

EXAMPLES = 6


def credit_for(answer: str, reference: Reference) -> float | None:
    """What an answer earns, by the rule of the reference's data set."""
    if reference.human_answers:
        return vqa_accuracy(answer, reference.human_answers)
    if reference.credit:
        return reference.credit.get(answer, 0.0)
    return None if reference.answer is None else float(answer == reference.answer)


def _matched(
    predictions: Iterable[Mapping[str, Any]], references: Mapping[str, Reference]
) -> Iterator[tuple[Mapping[str, Any], Reference]]:
    """Pair each prediction with its reference. Every balanced question needs exactly one, with the same parts."""
    seen: set[str] = set()
    first_parts = None
    for number, prediction in enumerate(predictions, start=1):
        if prediction.get("id") is None:
            raise InputError(f"prediction {number} has no 'id'")
        name = str(prediction["id"])
        if name not in references:
            padded = [other for other in references if other.lstrip("0") == name.lstrip("0")]
            hint = f"; is it {padded[0]!r} with other leading zeros? Keep ids as strings" if padded else ""
            raise InputError(f"the id {name!r} is not among the questions{hint}")
        if name in seen:
            raise InputError(f"the id {name!r} is repeated")
        parts = [part for part in ("answer", "map") if prediction.get(part) is not None]
        first_parts = first_parts or parts
        if not parts:
            raise InputError(
                f"id {name!r} has neither 'answer' nor 'map': {prediction.get('error', 'nothing to score')}"
            )
        if parts != first_parts:
            raise InputError(f"id {name!r} has {some(parts)}, where earlier predictions have {some(first_parts)}")
        seen.add(name)
        yield prediction, references[name]
    if missing := [name for name, reference in references.items() if reference.balanced and name not in seen]:
        raise InputError(f"no prediction for the id {some(missing)}")


def score_answers(answers: Mapping[str, str], references: Mapping[str, Reference], seed: int = 0) -> dict[str, Any]:
    credits = ((r, credit_for(answers[i], r)) for i, r in references.items() if r.balanced and i in answers)
    scored = [(reference, credit) for reference, credit in credits if credit is not None]
    values = [credit for _, credit in scored]
    only_form = [
        not credit and r.answer is not None and normalize_answer(answers[r.id]) == normalize_answer(r.answer)
        for r, credit in scored
    ]
    is_gqa = any(reference.structural for reference, _ in scored)
    return (score_gqa(references, answers) if is_gqa else {}) | {
        "accuracy": bootstrap.mean(values),
        "accuracy_interval": bootstrap.mean_interval(values, [r.photo or r.id for r, _ in scored], seed),
        "wrong_only_in_form": bootstrap.mean(only_form),
        "by_answer_type": accuracy_by(scored, lambda r: r.answer_type),
        "questions_scored": len(scored),
    }


def _best_and_worst(scorer: GroundingScorer) -> dict[str, list[str]]:
    """Rank questions by their hit plus their IoU for each true box, and take one from each photo."""
    tally = scorer.rows["model"]
    boxes, _, hits = np.array(tally.sizes).reshape(-1, 3).T
    iou = np.bincount(np.array(tally.questions["iou"], dtype=int), tally.values["iou"], minlength=len(boxes))
    ranked = [scorer.scored[q] for q in np.argsort(hits + iou / np.maximum(boxes, 1), kind="stable") if boxes[q]]
    ends = {"best": ranked[::-1][: (len(ranked) + 1) // 2], "worst": ranked[: len(ranked) // 2]}
    examples = {}
    for end, candidates in ends.items():
        by_photo: dict[str | None, str] = {}
        for reference in candidates:
            by_photo.setdefault(reference.photo, reference.id)
        examples[end] = list(by_photo.values())[:EXAMPLES]
    return examples


def score_predictions(
    predictions: Iterable[Mapping[str, Any]],
    references: Mapping[str, Reference],
    protocol: str = "strict",
    objects: str = "all",
    random: bool = False,
    seed: int = 0,
) -> dict[str, Any]:
    """Score predictions, each with an `id` and an `answer`, a `map` or both. No map is kept in memory."""
    scorer = GroundingScorer(protocol, objects, details=True, random=random, seed=seed)
    answers, attention_inside = {}, []
    for prediction, reference in _matched(predictions, references):
        with naming(f"id {reference.id!r}"):
            if prediction.get("answer") is not None:
                if type(prediction["answer"]) not in (str, int):
                    raise InputError(f"the answer {prediction['answer']!r} is not text")
                answers[reference.id] = str(prediction["answer"])
            if prediction.get("map") is not None and reference.balanced:
                heads = as_heads(prediction["map"])
                scorer.add(heads, reference)
                if reference.regions is not None and reference.width and reference.height:
                    attention = heads.sum(axis=0) / (heads.sum() or 1)
                    inside = gqa_grounding(attention, reference.regions, reference.width, reference.height)
                    attention_inside.append(inside)
    return {
        "protocol": protocol,
        "objects": objects,
        "answers": score_answers(answers, references, seed),
        "grounding": scorer.result() | {"gqa_grounding": bootstrap.mean(attention_inside)},
        "examples": _best_and_worst(scorer),
    }
