"""Tiny stand-ins for the pretrained parts, so that the quick tests need no network."""

import importlib.util
import json
import os
import string
from pathlib import Path

import pytest
import torch
from hypothesis import settings
from transformers import BertConfig, BertModel, BertTokenizer, ResNetConfig, ResNetModel

from capsvl import CapsVLImageProcessor, CapsVLProcessor
from capsvl.data.scenes import generate_scenes

ROOT = Path(__file__).parents[1]
WORDS = (
    "what color is the circle square triangle cross which shape red green blue yellow black on side there left right"
)

settings.register_profile("quick", max_examples=60, deadline=None, derandomize=True, database=None)
settings.load_profile("quick")


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    os.environ["CAPSVL_CACHE"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture(scope="session")
def shared():
    folder = ROOT.parent / "shared"
    if not (folder / "golden").is_dir():
        pytest.skip("the golden files and real data are not beside this checkout")
    return folder


def save_backbone(model, folder):
    model.save_pretrained(folder)
    (folder / "preprocessor_config.json").write_text(json.dumps({"image_mean": [0.5] * 3, "image_std": [0.25] * 3}))
    return str(folder)


def tiny_resnet(seed=0):
    torch.manual_seed(seed)
    return ResNetModel(ResNetConfig(embedding_size=8, hidden_sizes=[8, 16, 24], depths=[1, 1, 1], layer_type="basic"))


@pytest.fixture(scope="session")
def backbone(tmp_path_factory):
    return save_backbone(tiny_resnet(), tmp_path_factory.mktemp("backbone"))


@pytest.fixture(scope="session")
def tokenizer_folder(tmp_path_factory):
    letters = string.ascii_lowercase + string.digits
    tokens = [
        "[PAD]",
        "[UNK]",
        "[CLS]",
        "[SEP]",
        "[MASK]",
        *WORDS.split(),
        *letters,
        *(f"##{c}" for c in letters),
        *"?.",
    ]
    folder = tmp_path_factory.mktemp("tokenizer")
    BertTokenizer(vocab={token: i for i, token in enumerate(tokens)}).save_pretrained(folder)
    torch.manual_seed(0)
    sizes = {"hidden_size": 256, "num_attention_heads": 1, "num_hidden_layers": 0}
    BertModel(BertConfig(vocab_size=len(tokens), **sizes)).save_pretrained(folder)  # for its word vectors
    return str(folder)


@pytest.fixture
def processor(backbone, tokenizer_folder):
    return CapsVLProcessor(CapsVLImageProcessor(backbone, size=64), BertTokenizer.from_pretrained(tokenizer_folder))


@pytest.fixture(scope="session")
def scenes(tmp_path_factory):
    return generate_scenes(tmp_path_factory.mktemp("scenes"), photos=30)


@pytest.fixture(scope="session")
def tiny_flags(backbone, tokenizer_folder):
    """Options that make a new model tiny and local."""
    text = ["--tokenizer_name", tokenizer_folder, "--word_vectors", tokenizer_folder]
    return ["--preset", "tiny", "--backbone", backbone, "--image_size", "64", *text]


def load_script(path):
    spec = importlib.util.spec_from_file_location(Path(path).stem, ROOT / path)
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def run_example(name, *flags):
    load_script(f"examples/{name}.py").main(["--disable_tqdm", "true", *map(str, flags)])


@pytest.fixture(scope="session")
def trained(tmp_path_factory, scenes, tiny_flags):
    """The output folder of a short `run_gqa.py`."""
    folder = tmp_path_factory.mktemp("trained")
    run_example("run_gqa", *tiny_flags, "--data_dir", scenes, "--output_dir", folder, "--max_steps", 12)
    return folder


@pytest.fixture(scope="session")
def captioned(tmp_path_factory, scenes, tiny_flags):
    """The output folder of a short `run_captions.py`."""
    folder, flags = tmp_path_factory.mktemp("captioned"), ["--max_steps", 20, "--oracle"]
    run_example("run_captions", *tiny_flags, "--data_dir", scenes, "--output_dir", folder, *flags)
    return folder


def read_json(path):
    return json.loads(Path(path).read_text())


def read_lines(path):
    return [json.loads(line) for line in Path(path).read_text().splitlines()]


def write_json(path, value):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(value))
    return path


def write_lines(path, records):
    path.write_text("".join(json.dumps(record) + "\n" for record in records))
    return path
