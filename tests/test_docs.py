"""The manual's samples run, its commands parse, and its links lead somewhere."""

import re
import shlex
import shutil

import pytest
from conftest import ROOT, load_script
from transformers import HfArgumentParser, TrainingArguments

from capsvl.cli import build_parser
from capsvl.training.arguments import CaptionArguments, FinetuningArguments, PretrainingArguments, VqaArguments

PAGES = [
    ROOT / "README.md",
    ROOT / "capsvl_grounding/README.md",
    ROOT / "model_cards/starter.md",
    *sorted(ROOT.glob("docs/*.md")),
]
SCRIPTS = {
    "run_gqa": FinetuningArguments,
    "run_vqa": VqaArguments,
    "run_pretraining": PretrainingArguments,
    "run_captions": CaptionArguments,
}


def blocks(language):
    pattern = re.compile(rf"^```{language}\n(.*?)^```", re.DOTALL | re.MULTILINE)
    return [
        pytest.param(code, id=f"{page.stem}-{i}")
        for page in PAGES
        for i, code in enumerate(pattern.findall(page.read_text()))
    ]


@pytest.mark.slow
@pytest.mark.parametrize("code", blocks("python"))
def test_python_samples_run(code, scenes, captioned, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(captioned, "runs/captions")
    shutil.copy(scenes / "images/000000000001.jpg", "photo.jpg")
    exec(code, {})


@pytest.mark.parametrize("code", blocks("sh"))
def test_commands_use_options_that_exist(code):
    for line in code.replace("\\\n", " ").splitlines():
        words = shlex.split(line.removeprefix("./run "), comments=True)
        for index, word in enumerate(words):
            if word.startswith(("examples/", "recipes/", "benchmarks/")):
                assert (ROOT / word).exists()
            if kind := SCRIPTS.get(word.removeprefix("examples/").removesuffix(".py")):
                HfArgumentParser((kind, TrainingArguments), allow_abbrev=False).parse_args(words[index + 1 :])
            elif word == "hub_upload.py":
                load_script(word).parse_arguments(words[index + 1 :])
        if words[:1] == ["capsvl"]:
            build_parser().parse_args(words[1:])


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_links(page):
    targets = re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []
