"""Train the caption model in its two phases, evaluate it and predict: the whole of `run_captions.py`."""

import copy
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from accelerate import PartialState
from transformers import TrainingArguments, set_seed

from ..data.files import replacing
from ..data.sources import discover
from ..errors import InputError
from ..modeling_captions import CaptionVQAModel
from ..predictor import load_processor
from .arguments import CaptionArguments
from .building import answers_for, build_config, load_checkpoint
from .caption_batches import CaptionBatches, HumanCaptions
from .corpus import Corpus
from .evaluation import in_turns, score_oracle
from .finetuning import AnswerRun
from .photo_words import nouns_of
from .trainer import COMPLETE
from .word_vectors import token_vectors

FIRST_PHASE = "phase1"
SAMPLED_FILE = "sampled_captions.npy"
SECOND_PHASE_RATE = 0.25


def _new_model(job: AnswerRun, answers: list[str], human: HumanCaptions) -> CaptionVQAModel:
    config, tokenizer = job.config, job.processor.tokenizer
    tokens = human.common_tokens(tokenizer, config.caption_vocab_size)
    if config.captions != "none" and len(tokens) <= 4:
        raise InputError(
            "the training photos have too few captions to learn from; put COCO's captions_train2014.json in the data "
            "folder, or list questions and captions with --sources"
        )
    ids = {"pad": tokenizer.pad_token_id, "unk": tokenizer.unk_token_id}
    ids |= {"bos": tokenizer.cls_token_id, "eos": tokenizer.sep_token_id}
    config.update({f"{name}_token_id": number for name, number in ids.items()})
    config.update({"vocab_size": len(tokenizer), "caption_vocab_size": len(tokens)})
    config.update({"visual_feature_size": job.features["train"][0].shape[-1]})
    config.update({"feature_source": job.processor.image_processor.backbone})
    set_seed(job.args.seed)
    model, vectors = CaptionVQAModel(config), token_vectors(tokenizer, job.run.word_vectors, config.word_vector_size)
    nouns = nouns_of(job.splits.corpora["train"], human.corpus)
    things = [bool(nouns.is_thing(word)) for word in tokenizer.convert_ids_to_tokens(list(tokens))]
    uses = torch.tensor(list(tokens.values())) + 1
    for member in model.members:
        member.words.weight.data.copy_(vectors)
        if config.captions != "none":
            member.captioner.tokens.copy_(torch.tensor(list(tokens)))
            member.captioner.is_thing.copy_(torch.tensor(things))
            member.captioner.next_word.bias.data.copy_((uses / uses.sum()).log())
    model.set_answers(answers)
    return model


def _ensemble(job: AnswerRun, others: list[str]) -> CaptionVQAModel:
    names, images = [str(job.run.model_name_or_path), *others], job.processor.image_processor
    for name in others:
        theirs = load_processor(name).image_processor
        if (theirs.backbone_sha256, theirs.size) != (images.backbone_sha256, images.size):
            raise InputError(f"--ensemble_with: {name} learned from other features than {names[0]}")
    configs = [build_config(replace(job.run, model_name_or_path=name)) for name in names]
    models = [
        CaptionVQAModel.from_pretrained(n, config=c, dtype=torch.float32) for n, c in zip(names, configs, strict=True)
    ]
    try:
        return CaptionVQAModel.ensemble(models)
    except ValueError as error:
        raise InputError(f"--ensemble_with: {error}") from error


def _sample_captions(path: Path, model: CaptionVQAModel, batches: CaptionBatches, args: TrainingArguments) -> None:
    """Write `(questions, captions, tokens)`, in the order of the batches' rows."""
    config, plain = model.config, copy.copy(batches)
    plain.human = None
    model.to(args.device).eval()

    def sample(places: np.ndarray) -> list[tuple[np.ndarray, np.ndarray]]:
        inputs = {n: v.to(args.device) for n, v in plain.__getitems__(places.tolist()).items() if n != "labels"}
        torch.manual_seed(args.seed + int(places[0]))  # so that the number of processes changes nothing
        return [(places, model.write_captions(**inputs, decoding="sample").int().cpu().numpy())]

    parts = in_turns(np.argsort(batches.image_of, kind="stable"), sample, "Sampling captions")
    sampled = np.full((len(batches), config.num_captions, config.max_caption_tokens + 1), config.pad_token_id, np.int32)
    for places, ids in parts:
        sampled[places, :, : ids.shape[-1]] = ids
    if PartialState().is_main_process:
        with replacing(path) as partial:
            np.save(partial, sampled)
    PartialState().wait_for_everyone()


def _train(
    job: AnswerRun, run: CaptionArguments, model: CaptionVQAModel, human: HumanCaptions
) -> list[CaptionVQAModel]:
    """Return the model after each phase."""
    args, batches = job.args, job.batches(CaptionBatches, model)
    optimizer = torch.optim.Adamax if run.adamax else None
    if model.config.captions != "none":
        batches["train"].human = human
    epochs = args.num_train_epochs / 2 if run.phase2_epochs is None else run.phase2_epochs
    if not epochs:
        job.train(model, batches, args, optimizer)
        return [model]

    folder, first = job.output.path / FIRST_PHASE, copy.copy(args)
    first.output_dir = str(folder)
    resumes_first = Path(args.resume_from_checkpoint or "").resolve().parent == folder.resolve()
    (args if resumes_first else first).resume_from_checkpoint = None
    finished = (folder / COMPLETE).exists() and not resumes_first
    PartialState().wait_for_everyone()
    if finished:
        model.load_state_dict(CaptionVQAModel.from_pretrained(folder).state_dict())
    else:
        job.train(model, batches, first, optimizer)
        job.save(model, folder)
        if model.config.captions != "none":
            _sample_captions(folder / SAMPLED_FILE, model, batches["train"], args)
        if PartialState().is_main_process:
            (folder / COMPLETE).touch()
    tuned = CaptionVQAModel(model.config)  # a new one, since Accelerate prepares a model only once
    tuned.load_state_dict(model.state_dict())
    if model.config.captions != "none":
        batches["train"].sampled = np.load(folder / SAMPLED_FILE, mmap_mode="r")
    second = copy.copy(args)
    second.num_train_epochs, second.learning_rate = epochs, args.learning_rate * SECOND_PHASE_RATE
    batches["train"].seed += 1
    job.train(tuned, batches, second, optimizer)
    return [model, tuned]


def _oracle_captions(job: AnswerRun) -> HumanCaptions:
    sources = [source for source in discover(job.data.folder) if source.format == "coco_captions"]
    if "eval" not in job.splits.corpora or job.config.captions == "none":
        raise InputError("--oracle needs questions to evaluate, and a model that reads captions")
    human = HumanCaptions(job.data.text_only(sources)) if sources else None
    if human is None or not any(human.of(photo, 1) for photo in job.splits.corpora["eval"].photo_names()):
        raise InputError(f"--oracle: no captions_SPLIT2014.json in {job.data.folder} covers the evaluation photos")
    return human


def _training_text(job: AnswerRun, only_captioned: bool) -> tuple[Corpus, HumanCaptions]:
    """The questions, and the captions of their photos alone, which no evaluated photo is among."""
    questions, sources = job.splits.corpora["train"].questions(), job.splits.caption_sources
    captions = (job.data.text_only(sources) if sources else questions).captions()
    if only_captioned:
        questions = questions.where(questions.is_on(captions.photo_names()))
    if not len(questions):
        raise InputError("there are no training questions" + " on photos with captions" * only_captioned)
    return questions.compact(), HumanCaptions(captions.where(captions.is_on(questions.photo_names())))


def _checkpoint_models(job: AnswerRun, run: CaptionArguments) -> list[CaptionVQAModel]:
    """The model to evaluate. For the oracle, its first phase comes before it, if the checkpoint has kept that."""
    if run.ensemble_with:
        return [_ensemble(job, run.ensemble_with)]
    first = Path(str(run.model_name_or_path), FIRST_PHASE)
    runs = [replace(run, model_name_or_path=str(first)), run] if run.oracle and first.is_dir() else [run]
    return [load_checkpoint(CaptionVQAModel, r, build_config(r), job.processor, job.any_features) for r in runs]


def train_captions(run: CaptionArguments, args: TrainingArguments, settings: Mapping[str, Any]) -> None:
    for name in ("text_init", "visual_init", "gradient_checkpointing", "torch_compile"):
        if getattr(run, name, None) or getattr(args, name, None):
            raise InputError(f"--{name} does not apply to the caption model")
    if run.ensemble_with and (args.do_train or not run.model_name_or_path):
        raise InputError("--ensemble_with joins --model_name_or_path to other checkpoints, and trains nothing")
    if run.ensemble_with and not args.do_predict:
        args.do_eval = True
    job = AnswerRun("captions", [run.layout] if run.layout else ["gqa", "vqa_v2", "vqa_v1"], run, args, settings)

    oracle = _oracle_captions(job) if run.oracle else None

    if "train" not in job.splits.corpora:
        job.prepare()
        models = _checkpoint_models(job, run)
        job.begin()
    else:
        job.splits.corpora["train"], human = _training_text(job, run.only_captioned_photos)
        answers = answers_for(run, job.splits.corpora["train"])
        job.prepare()
        if run.model_name_or_path:
            set_seed(args.seed)
            model = load_checkpoint(CaptionVQAModel, run, job.config, job.processor, job.any_features, answers)
        else:
            model = _new_model(job, answers, human)
        job.begin(human.corpus)
        models = _train(job, run, model, human)
    job.save(models[-1], job.output.path)
    results = job.predict_and_score(models[-1])
    if oracle:  # the first phase's model is the one that learned to read human captions
        results |= score_oracle(
            job.output.path, run, job.predictor(models[0]), job.splits, job.features["eval"], oracle
        )
    job.finish(results)
