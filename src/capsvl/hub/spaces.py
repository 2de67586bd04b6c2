"""Lay out the two Spaces. Each carries its own copy of the package, since capsvl is on no index."""

import shutil
from importlib.metadata import requires, version
from pathlib import Path
from typing import Any

from huggingface_hub import SpaceCard, SpaceCardData

from .. import METRIC_PATH
from .model_folder import PACKAGE

DEMO_APP = """from capsvl.demo import LAUNCH_OPTIONS, build_page
from capsvl.predictor import Predictor

build_page(Predictor.load({repo_id!r})).launch(**LAUNCH_OPTIONS)
"""
METRIC_APP = """import json

import gradio as gr

from capsvl.metrics import score_grounding


def score(predictions, references, protocol):
    try:
        return score_grounding(json.loads(predictions), json.loads(references), protocol)
    except (TypeError, ValueError) as error:
        return {"error": str(error)}


gr.Interface(
    score,
    [
        gr.Textbox("[[[0, 0, 0], [0, 1, 0], [0, 0, 0]]]", label="Maps, as JSON"),
        gr.Textbox('[{"width": 90, "height": 90, "boxes": [[30, 30, 60, 60]]}]', label="References, as JSON"),
        gr.Radio(["strict", "published"], value="strict", label="Protocol"),
    ],
    gr.JSON(label="Scores"),
    flagging_mode="never",
    analytics_enabled=False,
).launch()
"""


def _stage_space(folder: Path, title: str, app: str, text: str, **metadata: Any) -> None:
    skipped = shutil.ignore_patterns("__pycache__", "starter", "capsvl_grounding", ".*")
    shutil.copytree(PACKAGE, folder / "capsvl", ignore=skipped)
    (folder / "app.py").write_text(app)
    (folder / "requirements.txt").write_text("".join(f"{r}\n" for r in requires("capsvl") or [] if "extra ==" not in r))
    data = SpaceCardData(
        title=title, sdk="gradio", sdk_version=version("gradio"), python_version="3.11", app_file="app.py", **metadata
    )
    SpaceCard(f"---\n{data.to_yaml()}\n---\n\n{text}").save(folder / "README.md")


def stage_demo(folder: Path, repo_id: str) -> None:
    text = f"Ask `{repo_id}` about a photo. If that model is private, give this Space an `HF_TOKEN` secret.\n"
    _stage_space(folder, "capsvl", DEMO_APP.format(repo_id=repo_id), text, models=[repo_id])


def stage_metric(folder: Path, name: str) -> None:
    """`evaluate` loads the script that is named after its Space."""
    card = Path(METRIC_PATH, "README.md").read_text(encoding="utf-8")
    _stage_space(folder, "CapsVL grounding", METRIC_APP, card, tags=["evaluate", "metric"])
    shutil.copy(Path(METRIC_PATH, "capsvl_grounding.py"), folder / f"{name}.py")
