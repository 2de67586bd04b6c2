"""Make a run's processor and model, new or from a checkpoint."""

from collections.abc import Sequence
from dataclasses import fields
from typing import Any

import torch
from huggingface_hub.errors import StrictDataclassError
from transformers import AutoTokenizer, TrainingArguments, set_seed

from ..configuration_capsvl import CapsVLConfig
from ..data.feature_cache import Features
from ..errors import InputError
from ..image_processing_capsvl import GQA_SPATIAL, CapsVLImageProcessor
from ..places import place_tokens
from ..predictor import load_processor
from ..processing_capsvl import CapsVLProcessor
from .answers import commonest_answers, read_vocabulary
from .arguments import RunArguments, structured
from .corpus import Corpus
from .pretrained_layers import start_text_from_bert, start_visual_from_vit
from .word_vectors import load_token_vectors

ADJUSTABLE = (
    *("hidden_dropout_prob", "attention_probs_dropout_prob", "problem_type", "place_tokens"),
    *("choose_caption", "agreement_threshold", "num_captions", "max_caption_tokens", "decoding"),
    *("caption_loss_weight", "steering"),
)


def build_processor(run: RunArguments, args: TrainingArguments) -> CapsVLProcessor:
    backbone = GQA_SPATIAL if run.gqa_spatial_dir else run.backbone
    if run.model_name_or_path:
        processor = load_processor(run.model_name_or_path, backbone)
    else:
        preset = run.presets[run.preset]
        images = CapsVLImageProcessor(backbone or preset["backbone"], size=preset["image_size"])
        if backbone and (run.gqa_spatial_dir or not images.resolve().model_type.startswith("dinov2")):
            images.size = {"height": 224, "width": 224}  # what the others learned at
        processor = CapsVLProcessor(images, AutoTokenizer.from_pretrained(run.tokenizer_name))
    if run.image_size:
        processor.image_processor.size = {"height": run.image_size, "width": run.image_size}
    if not run.gqa_spatial_dir:
        processor.image_processor.resolve()
    processor.image_processor.to(args.device, torch.bfloat16 if args.bf16 else torch.float32)
    return processor


def build_config(run: RunArguments) -> Any:
    """Needs no data, so that a mistake in it is reported before the features are computed."""
    changes = structured(run.config, "config", dict)
    if unknown := changes.keys() - {field.name for field in fields(run.config_class)}:
        raise InputError(f"--config: {run.config_class.__name__} has no field {min(unknown)!r}")
    if run.model_name_or_path and (run.text_init or run.visual_init):
        raise InputError("--text_init and --visual_init start a new model, so they cannot go with a checkpoint")
    try:
        if not run.model_name_or_path:
            as_vit = {"visual_norm_first": True} if run.visual_init else {}
            return run.config_class(**run.presets[run.preset]["config"] | as_vit | changes)
        config = run.checkpoint_config(run.model_name_or_path)
        for name, value in changes.items():
            if name not in ADJUSTABLE and getattr(config, name) != value:
                raise InputError(f"it sets {name}={value}, and {run.model_name_or_path} has {getattr(config, name)}")
            setattr(config, name, value)
    except (StrictDataclassError, ValueError) as error:
        raise InputError(f"--config: {' '.join(str(error).split())}") from error
    return config


def answers_for(run: RunArguments, train: Corpus, needed: bool = True) -> list[str]:
    answers = (
        read_vocabulary(run.answer_vocabulary) if run.answer_vocabulary else commonest_answers(train, run.num_answers)
    )
    if run.keep_answers and run.model_name_or_path:
        answers = list(dict.fromkeys([*run.checkpoint_config(run.model_name_or_path).id2label.values(), *answers]))
    if not answers and needed:
        raise InputError("no training question has an answer")
    return answers or ["yes", "no"]  # captions alone still need a head to carry to fine-tuning


def load_checkpoint(
    kind: Any,
    run: RunArguments,
    config: Any,
    processor: CapsVLProcessor,
    features: Features,
    answers: Sequence[str] | None = None,
) -> Any:
    if features[0].shape[-1] != config.visual_feature_size:
        raise InputError(f"{run.model_name_or_path} learned from the features of {config.feature_source}")
    model = kind.from_pretrained(run.model_name_or_path, config=config, dtype=torch.float32)
    if answers is not None:
        model.set_answers(answers, processor.tokenizer)
    return model


def build_model(
    kind: Any,
    run: RunArguments,
    config: CapsVLConfig,
    processor: CapsVLProcessor,
    features: Features,
    answers: Sequence[str] | None,
    seed: int,
) -> Any:
    """`answers` become the model's vocabulary. With `None`, a checkpoint keeps its own."""
    set_seed(seed)
    if run.model_name_or_path:
        return load_checkpoint(kind, run, config, processor, features, answers)
    *grid, channels = features[0].shape
    config.update({"visual_feature_size": channels, "grid_size": grid, "vocab_size": len(processor.tokenizer)})
    config.update({"feature_source": processor.image_processor.backbone})
    if config.grounding == "evidence" and config.place_tokens is None:
        config.place_tokens = place_tokens(processor.tokenizer.get_vocab())
    model = kind(config)
    if config.grounding == "evidence":
        load_token_vectors(model, processor.tokenizer, run.word_vectors)
    model.set_answers(answers, processor.tokenizer)
    if run.text_init:
        start_text_from_bert(model.capsvl, run.text_init)
    if run.visual_init:
        start_visual_from_vit(model.capsvl, run.visual_init)
    return model
