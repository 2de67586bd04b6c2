"""`run_captions.py`, and its checkpoints in every interface."""

import json
import shutil

import numpy as np
import pytest
import torch
from conftest import ROOT, read_json, read_lines, run_example, write_json
from safetensors.torch import load_file
from test_batches import corpus_of
from transformers import pipeline

from capsvl import CaptionVQAConfig, CaptionVQAModel
from capsvl.cli import main
from capsvl.errors import InputError
from capsvl.training.caption_batches import CaptionBatches, HumanCaptions
from capsvl.training.trainer import CapsVLTrainer


@pytest.fixture
def data(scenes, tmp_path):
    return shutil.copytree(scenes, tmp_path / "data")


@pytest.fixture
def run(scenes, tiny_flags, tmp_path):
    def run(*flags, data=scenes, out="out"):
        start = [] if "--model_name_or_path" in flags else tiny_flags
        run_example(
            "run_captions", *start, "--data_dir", data, "--output_dir", tmp_path / out, "--max_steps", 2, *flags
        )
        return tmp_path / out

    return run


def weights(folder):
    return load_file(folder / "model.safetensors")


def test_both_phases_run_and_the_second_at_a_quarter_of_the_rate(captioned, scenes):
    first, second = (read_json(folder / "log_history.json") for folder in (captioned / "phase1", captioned))
    rates = [max(entry.get("learning_rate", 0) for entry in log) for log in (first, second)]
    assert rates[1] == pytest.approx(rates[0] / 4) and first[-2]["captions_loss"] < first[0]["captions_loss"]
    questions = len(read_json(scenes / "train_balanced_questions.json"))
    assert np.load(captioned / "phase1/sampled_captions.npy").shape[:2] == (questions, 5)
    assert read_json(captioned / "results.json").keys() >= {"accuracy", "prior_accuracy", "pointing", "oracle_accuracy"}
    assert all(line["caption"] for line in read_lines(captioned / "predictions.jsonl"))


def test_evaluated_photos_captions_reach_only_the_oracle(run, data, captioned):
    truth = read_json(data / "captions_val2014.json")
    firsts = {line["caption"] for line in read_lines(captioned / "oracle_predictions.jsonl")}
    assert firsts and {text.replace(" ", "") for text in firsts} <= {
        record["caption"].lower().replace(" ", "") for record in truth["annotations"]
    }
    plain = run(data=data, out="plain")
    train = read_json(data / "captions_train2014.json")
    write_json(data / "captions_train2014.json", {key: train[key] + truth[key] for key in train})
    (data / "captions_val2014.json").unlink()
    absent = {
        "images": train["images"],
        "annotations": [{"id": 1, "image_id": 999, "caption": "A photo that is not here."}],
    }
    write_json(data / "captions_train2017.json", absent)
    mixed = run(data=data, out="mixed")
    assert read_lines(mixed / "predictions.jsonl") == read_lines(plain / "predictions.jsonl")


def test_photos_with_no_captions_or_few_or_many(processor):
    counts = {"1": 0, "2": 2, "3": 8}
    rows = [(photo, "What color?", "red") for photo in counts]
    rows += [(photo, f"red {n}", None) for photo, count in counts.items() for n in range(count)]
    corpus, config = corpus_of(*rows), CaptionVQAConfig(id2label={0: "red", 1: "no"}, label2id={"red": 0, "no": 1})
    batches = CaptionBatches(corpus.questions(), np.zeros((3, 1, 1, 2)), processor, config)
    assert not batches.__getitems__([0, 1, 2]).keys() & {"caption_ids", "caption_labels"}
    batches.human, seen = HumanCaptions(corpus), set()
    for step in range(8):
        ids = batches.__getitems__([3 * step + row for row in range(3)])["caption_labels"]
        texts = [set(processor.tokenizer.batch_decode(row, skip_special_tokens=True)) - {""} for row in ids]
        assert texts[:2] == [set(), {"red 0", "red 1"}] and len(texts[2]) == 5
        seen |= texts[2]
    assert len(seen) == 8


@pytest.mark.parametrize("phase", [0, 1])
def test_a_run_that_dies_in_either_phase_resumes_to_the_same_weights(run, monkeypatch, phase):
    flags = ("--max_steps", 6, "--save_steps", 2, "--config", "{hidden_dropout_prob: 0.1}")
    expected, save = run(*flags, out="whole"), CapsVLTrainer._save_rng_state

    def die(self, folder):
        if self.state.global_step == 4 and self.args.output_dir.endswith("phase1") != phase:
            raise KeyboardInterrupt
        save(self, folder)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(CapsVLTrainer, "_save_rng_state", die)
        run(*flags)
    torch.testing.assert_close(weights(run(*flags)), weights(expected), atol=0, rtol=0)


@pytest.mark.parametrize(
    "recipe",
    [ROOT / "recipes/paper/captions.yaml", *sorted(ROOT.glob("recipes/captions/*.yaml"))],
    ids=lambda path: path.stem,
)
def test_recipes(run, recipe):
    sources = "[{format: vqa, file: v2_OpenEnded_mscoco_train2014_questions.json}, "
    sources += "{format: coco_captions, file: captions_train2014.json}]"
    out = run("--recipe", recipe, "--sources", sources, "--per_device_train_batch_size", 8, "--set_aside", 20)
    config = CaptionVQAConfig.from_pretrained(out)
    assert config.captions == {"up_down": "none", "agnostic": "agnostic"}.get(recipe.stem, "relevant")
    assert config.adjust_attention == (recipe.stem != "unadjusted")
    assert ("caption" in read_lines(out / "predictions.jsonl")[0]) == (recipe.stem != "up_down")


def test_an_ensemble_is_a_checkpoint_like_any_other(run, captioned):
    out = run(
        "--model_name_or_path",
        captioned,
        "--ensemble_with",
        captioned / "phase1",
        captioned,
        "--config",
        "{steering: 1}",
    )
    assert CaptionVQAConfig.from_pretrained(out).steering == 1
    assert len(CaptionVQAModel.from_pretrained(out).members) == 3 and "accuracy" in read_json(out / "results.json")
    name = "question.weight_hh_l0"
    assert torch.equal(weights(out)[f"members.1.{name}"], weights(captioned / "phase1")[f"members.0.{name}"])


def test_mistakes_are_named(run, data, captioned, trained):
    with pytest.raises(InputError, match=r"is a checkpoint for run_gqa\.py"):
        run("--model_name_or_path", trained)
    with pytest.raises(InputError, match=r"is a checkpoint for run_captions\.py"):
        run_example("run_gqa", "--model_name_or_path", captioned)
    with pytest.raises(InputError, match="no readout 'gradcam'"):
        run("--readout", "gradcam")
    for split in ("train", "val"):
        (data / f"captions_{split}2014.json").unlink()
    with pytest.raises(InputError, match="too few captions"):
        run(data=data)
    with pytest.raises(InputError, match="covers the evaluation photos"):
        run("--model_name_or_path", captioned, "--do_eval", "--oracle", data=data)


def test_every_interface_shows_the_same_caption(captioned, scenes, tmp_path, capsys):
    photo, question, model = str(scenes / "images/000000000031.jpg"), "Which shape is red?", ["--model", str(captioned)]
    result = pipeline("grounded-vqa", model=str(captioned))(photo, question, words=True)
    assert "".join(word["word"] for word in result["caption_words"]) == result["caption"].replace(" ", "") != ""
    main(["ask", photo, question, *model, "--save", str(tmp_path / "figure.svg")])
    assert f"caption: {result['caption']}\n" in capsys.readouterr().out
    assert result["caption"][:20] in (tmp_path / "figure.svg").read_text()
    (tmp_path / "table.jsonl").write_text(json.dumps({"image": photo, "question": question}))
    main(["predict", str(tmp_path / "table.jsonl"), "--output", str(tmp_path / "out.jsonl"), *model])
    assert read_lines(tmp_path / "out.jsonl")[0]["caption"] == result["caption"]
    report = ["--data_dir", str(scenes), "--report", str(tmp_path / "report.html")]
    assert main(["score", str(captioned / "predictions.jsonl"), *report]) == 0
