"""Gather the tables, charts and examples, and fill the template."""

import base64
import io
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import jinja2
from matplotlib.figure import Figure
from PIL import Image

from ..data.files import replacing
from ..data.schema import Locate
from ..errors import InputError
from ..figures import Panel, draw_panels
from ..metrics.reference import Reference
from ..score_tables import answer_table, cell, footnote, grounding_table
from . import charts

ACCURACY_TABLES = {"by_length": "Words in the question", "by_steps": "Reasoning steps"}


def data_uri(picture: Figure | Image.Image, kind: str = "png") -> str:
    buffer = io.BytesIO()
    (picture.savefig if isinstance(picture, Figure) else picture.save)(buffer, format=kind)
    return f"data:image/{kind};base64,{base64.b64encode(buffer.getvalue()).decode()}"


def _examples(
    scores: Mapping[str, Any],
    predictions: Iterable[Mapping[str, Any]],
    references: Mapping[str, Reference],
    locate: Locate,
) -> dict[str, Any]:
    wanted = {name for names in scores["examples"].values() for name in names}
    found = {str(p["id"]): p for p in predictions if str(p["id"]) in wanted} if wanted else {}
    examples = {}
    for end, names in scores["examples"].items():
        if names:
            try:
                panels = [
                    Panel.scored(locate(str(references[n].photo)), found[n], references[n], scores["objects"])
                    for n in names
                ]
                examples[end] = {"picture": data_uri(draw_panels(panels), "jpeg"), "ids": names}
            except InputError as error:  # scoring needs no photos, so many users will not have them
                examples[end] = {"problem": str(error), "ids": names}
    return examples


def write_report(
    path: Path,
    title: str,
    scores: Mapping[str, Any],
    predictions: Iterable[Mapping[str, Any]],
    references: Mapping[str, Reference],
    locate: Locate,
    capsules: Sequence[Sequence[Image.Image]] = (),
) -> None:
    answers = scores["answers"]
    environment = jinja2.Environment(loader=jinja2.PackageLoader(__package__, "."), autoescape=True)
    page = environment.get_template("template.html").render(
        title=title,
        tables=[answer_table(answers), grounding_table(scores)],
        footnote=footnote(scores),
        thresholds=charts.thresholds(scores["grounding"]),
        heads=charts.heads(scores["grounding"]),
        types=charts.types(scores),
        accuracy_tables=[
            [
                [label, *rows],
                ["accuracy", *(cell("", row["accuracy"]) for row in rows.values())],
                ["questions", *(f"{row['count']:,}" for row in rows.values())],
            ]
            for name, label in ACCURACY_TABLES.items()
            if (rows := answers.get(name))
        ],
        examples=_examples(scores, predictions, references, locate),
        capsules=capsules,
        data_uri=data_uri,
    )
    with replacing(path) as partial:
        partial.write_text(page, encoding="utf-8")
