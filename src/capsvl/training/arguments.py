"""The options of the scripts."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, ClassVar

import yaml

from ..configuration_capsvl import CapsVLConfig
from ..configuration_captions import CaptionVQAConfig
from ..data.sources import LAYOUTS
from ..errors import InputError
from ..metrics.grounding import PROTOCOLS
from ..metrics.reference import OBJECTS
from ..predictor import load_config
from ..readouts import READOUTS
from .presets import CAPTION_PRESETS, PRESETS

PARTS = ("do_train", "do_eval", "do_predict")


def option(default: Any, help: str, **more: Any) -> Any:
    return field(default=default, metadata={"help": help, **more})


@dataclass
class RunArguments:
    config_class: ClassVar[Any] = CapsVLConfig
    presets: ClassVar[dict[str, dict[str, Any]]] = PRESETS

    recipe: str | None = option(None, "a YAML file of any of these options; `extends` names another recipe")
    data_dir: Path | None = option(None, "the data folder (default: generated scenes)")
    num_scenes: int = option(500, "how many training scenes to generate")
    sources: str | None = option(None, "training text, as a YAML list of {format, file, split, images, columns}")
    held_out: str | None = option(None, "more sources, whose photos are kept out of training")
    image_data: Path | None = option(None, "Visual Genome's image_data.json (default: the data folder's)")
    keep_evaluation_photos: bool = option(False, "train on evaluation photos too, which inflates every score")
    gqa_spatial_dir: Path | None = option(None, "use GQA's own HDF5 features in place of photos")
    cache_dir: Path | None = option(
        None, "where features and rows are kept (default: $CAPSVL_CACHE or ~/.cache/capsvl)"
    )

    model_name_or_path: str | None = option(None, "a checkpoint to start from")
    preset: str = option(
        "small", "a new model's size, learning rate and batch; a checkpoint takes the nearest's", choices=list(PRESETS)
    )
    config: str | None = option(None, "fields of the model's configuration, as YAML: '{num_capsules: 32}'")
    backbone: str | None = option(None, "a new model's frozen backbone, or a local copy of a checkpoint's")
    image_size: int | None = option(
        None, "the side that photos are resized to (default: the checkpoint's, or the preset's for DINOv2, or 224)"
    )
    tokenizer_name: str = option("google-bert/bert-base-uncased", "a new model's tokenizer")
    word_vectors: str = option("sentence-transformers/all-MiniLM-L6-v2", "whose embeddings start the word vectors")
    text_init: str | None = option(None, "a BERT model whose embeddings and last layers start the text encoder")
    visual_init: str | None = option(None, "a ViT model whose last layers start the visual encoder")
    num_answers: int = option(3129, "how many of the commonest training answers the model can give")
    keep_answers: bool = option(False, "also keep the checkpoint's answers (default: only with a table)")
    answer_vocabulary: Path | None = option(None, "a JSON list of answers, in place of the commonest")

    questions_per_photo: int = option(8, "how many of a photo's texts stay together in a batch, sharing its work")
    threads: int | None = option(None, "CPU threads for each process (default: all, if there is one process)")
    overwrite_output_dir: bool = option(False, "replace an earlier run in the output folder")
    turned_off: frozenset[str] = field(default=frozenset(), init=False)  # the `PARTS` that were set to false

    @property
    def tables(self) -> dict[str, Path]:
        """A user's own tables, by split."""
        return {}

    @property
    def checkpoints(self) -> list[str]:
        """Those that the run starts from."""
        return [self.model_name_or_path] if self.model_name_or_path else []

    @classmethod
    def checkpoint_config(cls, checkpoint: str) -> Any:
        config = load_config(checkpoint)
        if not isinstance(config, cls.config_class):
            scripts = "run_captions.py" if isinstance(config, CaptionVQAConfig) else "run_gqa.py or run_vqa.py"
            raise InputError(f"{checkpoint} is a checkpoint for {scripts}")
        return config


@dataclass
class FinetuningArguments(RunArguments):
    train_split: str = option("train", "train_all reads GQA's sharded questions")
    eval_split: str | None = option(None, "default: val, or failing that a tenth of the training photos")
    predict_split: str | None = option(None, "default: testdev or test-dev")
    set_aside: int = option(0, "keep this many training questions apart, and pick the best epoch on them")
    readout: str | None = option(None, "how to read the map (default: the model's own)", choices=list(READOUTS))
    protocol: str = option("strict", "how maps are matched with boxes", choices=PROTOCOLS)
    objects: str = option("all", "whose boxes count", choices=OBJECTS)
    without_photos: bool = option(False, "blank every photo, for the question-only baseline")
    faithfulness: int = option(0, "measure the readout's faithfulness on this many questions")


@dataclass
class HumanMapArguments(FinetuningArguments):
    hat_dir: Path | None = option(None, "VQA-HAT's maps, for rank correlation")
    vqa_x_dir: Path | None = option(None, "VQA-X's masks, for earth mover's distance")
    only_human_maps: bool = option(False, "evaluate only on the questions that have such maps")


@dataclass
class CaptionArguments(HumanMapArguments):
    config_class = CaptionVQAConfig
    presets = CAPTION_PRESETS

    layout: str | None = option(None, "which questions, if the folder has several kinds", choices=list(LAYOUTS))
    only_captioned_photos: bool = option(False, "train only on the photos that have captions")
    phase2_epochs: float | None = option(None, "on sampled captions (default: half of --num_train_epochs; 0 for none)")
    adamax: bool = option(False, "use AdaMax in place of --optim, as the paper and its preset do")
    oracle: bool = option(False, "also score the first phase's model given the evaluated photos' human captions")
    ensemble_with: list[str] = field(
        default_factory=list, metadata={"help": "checkpoints to join with --model_name_or_path, evaluate and save"}
    )

    @property
    def checkpoints(self) -> list[str]:
        return super().checkpoints + self.ensemble_with


@dataclass
class VqaArguments(HumanMapArguments):
    train_file: Path | None = option(None, "your own table of image, question and answer, in place of --data_dir")
    validation_file: Path | None = option(None, "a table to evaluate on (default: a tenth of --train_file's photos)")
    from_scratch: bool = option(False, "with a table, train a new model in place of fine-tuning the starter")
    vqa_version: int | None = option(None, "default: 1 with --hat_dir, else 2 if the folder has it", choices=[1, 2])

    @property
    def tables(self) -> dict[str, Path]:
        return {split: path for split, path in (("train", self.train_file), ("val", self.validation_file)) if path}


@dataclass
class PretrainingArguments(RunArguments):
    stage: str = option(
        "both", "1 trains the encoders; 2 freezes them and adds co-attention", choices=["1", "2", "both"]
    )
    stage2_epochs: float | None = option(None, "default: half of --num_train_epochs, which is stage 1's")
    validation: str | None = option(None, "sources to validate on (default: a twentieth of the training photos)")
    max_validation_rows: int = option(5000, "validate on a fixed sample of this size")


def structured(text: str | None, name: str, kind: type) -> Any:
    """The value of an option that is written in YAML."""
    try:
        value = kind() if text is None else yaml.safe_load(text)
    except yaml.YAMLError as error:
        raise InputError(f"--{name} is not valid YAML: {error}") from error
    if not isinstance(value, kind):
        raise InputError(f"--{name} must be a YAML {kind.__name__}, and is {text!r}")
    return value
