"""Lay a checkpoint out for the Hub: weights, configuration, processor, the model's code and a card."""

import json
import re
import shutil
from pathlib import Path, PureWindowsPath
from typing import Any

import jinja2
from huggingface_hub import ModelCardData
from huggingface_hub.repocard_data import EvalResult
from transformers.dynamic_module_utils import get_relative_import_files

from .. import STARTER_CHECKPOINT
from ..data.files import write_json
from ..errors import InputError, naming
from ..image_processing_capsvl import GQA_SPATIAL
from ..score_tables import GROUNDING_ROWS, cell

PACKAGE = Path(__file__).parents[1]

# Only these go up. A run's folder also holds optimiser state, training text, predictions and local paths.
JSON_FILES = ("config.json", "processor_config.json", "tokenizer_config.json")
COPIED_FILES = ("model.safetensors", "tokenizer.json")
AUTO_MAPS = {
    "capsvl": {
        "AutoConfig": "configuration_capsvl.CapsVLConfig",
        "AutoModel": "modeling_capsvl.CapsVLModel",
        "AutoModelForVisualQuestionAnswering": "modeling_capsvl.CapsVLForQuestionAnswering",
        "AutoModelForPreTraining": "modeling_capsvl.CapsVLForPreTraining",
    },
    "capsvl-captions": {
        "AutoConfig": "configuration_captions.CaptionVQAConfig",
        "AutoModel": "modeling_captions.CaptionVQAModel",
        "AutoModelForVisualQuestionAnswering": "modeling_captions.CaptionVQAModel",
    },
}


def _is_local(name: Any) -> bool:
    return isinstance(name, str) and (name.startswith(("/", "~", ".")) or PureWindowsPath(name).is_absolute())


def _as_text(value: Any) -> str:
    """Escape text so that Markdown shows it as it is."""
    return re.sub(r"([\\`*_\[\]<>|&#])", r"\\\1", " ".join(str(value).split()))


def _read_if_there(path: Path) -> dict[str, Any]:
    with naming(str(path)):
        return dict(json.loads(path.read_bytes())) if path.exists() else {}


def _portable_files(checkpoint: Path, backbone: str | None) -> dict[str, dict[str, Any]]:
    files = {}
    for name in JSON_FILES:
        with naming(str(checkpoint / name)):
            content = json.loads((checkpoint / name).read_bytes())
            files[name] = {key: value for key, value in content.items() if not _is_local(value)}
    config, processor = files["config.json"], files["processor_config.json"]
    with naming(f"{checkpoint} is not a CapsVL checkpoint"):
        images, has_head = processor["image_processor"], config["architectures"] != ["CapsVLModel"]
        classes = AUTO_MAPS[config["model_type"]]
        if backbone not in (None, images["backbone"]):
            images |= {"backbone": backbone, "backbone_revision": None}
    if _is_local(images["backbone"]):
        raise InputError(f"the backbone is the local folder {images['backbone']}; give its Hub id with --backbone")
    config["feature_source"] = images["backbone"]
    config["auto_map"] = {auto: name for auto, name in classes.items() if has_head or "ModelFor" not in auto}
    processor["auto_map"] = {"AutoProcessor": "processing_capsvl.CapsVLProcessor"}
    images["auto_map"] = processor["auto_map"] | {"AutoImageProcessor": "image_processing_capsvl.CapsVLImageProcessor"}
    return files


def model_card(
    checkpoint: Path, files: dict[str, Any], repo_id: str, cards: Path, dataset: str, licence: str | None
) -> str:
    """Fill the template with the run's own `results.json`. The starter has a card of its own."""
    if checkpoint.resolve() == Path(STARTER_CHECKPOINT):
        return (cards / "starter.md").read_text(encoding="utf-8")
    results = {name: value for name, value in _read_if_there(checkpoint / "results.json").items() if value is not None}
    config, backbone = files["config.json"], files["processor_config.json"]["image_processor"]["backbone"]
    labels = (
        {"accuracy": "accuracy"}
        | GROUNDING_ROWS
        | {f"{t}_accuracy": f"{t} accuracy" for t in ("words", "matching", "answers")}
    )
    shown = [name for name in labels if name in results]
    metadata = ModelCardData(
        library_name="transformers",
        pipeline_tag="visual-question-answering",
        language="en",
        license=licence,
        tags=["capsvl", "visual-grounding", "weakly-supervised"],
        base_model=None if backbone == GQA_SPATIAL else backbone,
        model_name=repo_id.split("/")[-1],
        eval_results=[
            EvalResult("visual-question-answering", "custom", dataset, name, round(results[name], 4)) for name in shown
        ]
        or None,
    )
    baselines = {name: "prior_accuracy" if name == "accuracy" else f"centre_{name}" for name in shown}
    rows = [(labels[n], cell(n, results[n]), cell(n, results.get(baselines[n]))) for n in shown]
    settings, scoring = (_read_if_there(checkpoint / name) for name in ("run.json", "scores.json"))
    environment = jinja2.Environment(loader=jinja2.FileSystemLoader(cards), keep_trailing_newline=True)
    environment.filters["text"] = _as_text
    return environment.get_template("template.md").render(
        metadata=metadata.to_yaml(),
        repo_id=repo_id,
        config=config,
        backbone=backbone,
        dataset=dataset,
        rows=rows,
        protocol=scoring.get("protocol", "strict"),
        objects=scoring.get("objects", "all"),
        leaked=settings.get("keep_evaluation_photos"),
    )


def stage_model(
    checkpoint: Path, folder: Path, repo_id: str, cards: Path, dataset: str, licence: str | None, backbone: str | None
) -> None:
    if missing := [name for name in (*JSON_FILES, *COPIED_FILES) if not (checkpoint / name).is_file()]:
        raise InputError(f"{checkpoint} is not a whole checkpoint: it has no {missing[0]}")
    files = _portable_files(checkpoint, backbone)
    for name, content in files.items():
        write_json(folder / name, content)
    classes = files["config.json"]["auto_map"] | files["processor_config.json"]["image_processor"]["auto_map"]
    modules = {str(PACKAGE / f"{name.split('.')[0]}.py") for name in classes.values()}
    modules |= {path for module in modules for path in get_relative_import_files(module)}
    for path in (*map(Path, modules), *(checkpoint / name for name in COPIED_FILES)):
        shutil.copy(path, folder)
    (folder / "README.md").write_text(model_card(checkpoint, files, repo_id, cards, dataset, licence), encoding="utf-8")
