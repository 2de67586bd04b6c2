import shutil

import h5py
import numpy as np
import pytest
import torch
from conftest import read_json, read_lines, run_example, save_backbone, tiny_resnet, write_json
from PIL import Image
from safetensors.torch import load_file
from transformers import Dinov2Config, Dinov2Model, TrainingArguments

from capsvl import CapsVLForQuestionAnswering, CapsVLProcessor
from capsvl.errors import InputError
from capsvl.faithfulness import painted_pair
from capsvl.training.arguments import RunArguments
from capsvl.training.building import build_processor
from capsvl.training.trainer import CapsVLTrainer


@pytest.fixture
def run(tiny_flags, scenes, tmp_path):
    """Run a script for two steps, and return its output folder."""

    def run(*flags, script="run_gqa", data=scenes, out="out"):
        model = [] if "--model_name_or_path" in flags else tiny_flags
        run_example(script, *model, "--data_dir", data, "--output_dir", tmp_path / out, "--max_steps", 2, *flags)
        return tmp_path / out

    return run


@pytest.fixture
def data(scenes, tmp_path):
    return shutil.copytree(scenes, tmp_path / "data")


def test_a_run_leaves_everything_it_promises(trained, scenes):
    results = read_json(trained / "results.json")
    assert {"accuracy", "prior_accuracy", "answer_coverage", "pointing", "iou_f1", "centre_pointing"} <= results.keys()
    assert all(0 <= value <= 1 for value in results.values())
    for split in ("val", "testdev"):
        submission = read_json(trained / f"{split}_submission.json")
        assert [row["questionId"] for row in submission] == list(read_json(scenes / f"{split}_balanced_questions.json"))
    assert Image.open(trained / "samples.png").width > 1000


def test_the_checkpoint_gives_the_predictions_that_were_scored(trained, scenes):
    model, processor = CapsVLForQuestionAnswering.from_pretrained(trained), CapsVLProcessor.from_pretrained(trained)
    line = read_lines(trained / "predictions.jsonl")[-1]
    photo = scenes / "images" / f"{read_json(scenes / 'val_balanced_questions.json')[line['id']]['imageId']}.jpg"
    output = model(**processor(images=photo, text=line["question"], return_tensors="pt"), output_grounding=True)
    answer = model.config.label2id[line["answer"]]
    assert output.logits.softmax(-1)[0, answer].item() == pytest.approx(line["score"], abs=0.02)
    np.testing.assert_allclose((output.grounding[0] / output.grounding.max()).detach(), line["map"], atol=0.1)


def test_a_part_set_to_false_is_left_out(run, trained):
    untrained = run("--model_name_or_path", trained, "--do_train", "false", "--do_predict", "false")
    assert read_json(untrained / "results.json") == read_json(trained / "results.json")
    assert not (untrained / "testdev_submission.json").exists()
    unscored = run("--model_name_or_path", trained, "--do_eval", "false", out="unscored")
    assert (unscored / "testdev_submission.json").exists() and not (unscored / "predictions.jsonl").exists()


def test_only_evaluating_and_only_predicting(run, trained, data):
    (data / "train_balanced_questions.json").unlink()
    evaluated = run("--model_name_or_path", trained, "--do_eval", data=data)
    assert read_json(evaluated / "results.json") == read_json(trained / "results.json")
    assert not (evaluated / "testdev_submission.json").exists()
    predicted = run("--model_name_or_path", trained, "--do_predict", data=data, out="predicted")
    assert read_json(predicted / "testdev_submission.json") == read_json(trained / "testdev_submission.json")
    boxless = run("--model_name_or_path", trained, "--eval_split", "testdev", data=data, out="boxless")
    assert "pointing" not in read_json(boxless / "results.json")


def test_readouts_and_faithfulness(run, trained):
    out = run("--model_name_or_path", trained, "--do_eval", "--readout", "heads", "--faithfulness", 5)
    scores = read_json(out / "scores.json")
    assert len(scores["grounding"]["by_head"]) == 2 and scores["faithfulness"]["questions"] == 5
    assert scores["faithfulness"]["map_fall"] != scores["faithfulness"]["control_fall"]


def test_painting_covers_the_top_fifth_and_its_rolled_twin():
    pixels, grid = np.zeros((10, 20, 3), dtype=np.uint8), np.zeros((2, 5))
    pixels[:, 10:], grid[0, :2] = 200, 1
    painted, control = ((image == 100).all(-1) for image in painted_pair(pixels, grid))
    assert painted.sum() == control.sum() == 40 and painted[:5, :8].all() and control[5:, 10:18].all()


def test_boxes_never_reach_training(run, data):
    with_boxes = run(data=data)
    (data / "val_sceneGraphs.json").unlink()
    (data / "train_sceneGraphs.json").write_text("unreadable")
    weights = [load_file(folder / "model.safetensors") for folder in (with_boxes, run(data=data, out="without"))]
    torch.testing.assert_close(*weights, atol=0, rtol=0)


def test_an_earlier_run_is_never_overwritten_silently(run, trained, tmp_path):
    out = shutil.copytree(trained, tmp_path / "out")
    (out / "notes.txt").write_text("mine")
    with pytest.raises(InputError, match="holds an earlier run"):
        run()
    with pytest.raises(InputError, match="would delete the checkpoint"):
        run("--overwrite_output_dir", "--model_name_or_path", out)
    with pytest.raises(InputError, match="no questions for the split"):
        run("--overwrite_output_dir", "--eval_split", "typo")
    assert read_json(out / "results.json") == read_json(trained / "results.json")
    run("--overwrite_output_dir")
    assert (out / "notes.txt").exists() and [path.name for path in out.glob("checkpoint-*")] == ["checkpoint-2"]


def test_a_run_that_dies_while_saving_resumes_to_the_same_weights(run, monkeypatch, capsys):
    flags = ("--max_steps", 24, "--save_steps", 6, "--config", "{hidden_dropout_prob: 0.1}")
    expected, save = run(*flags, out="whole"), CapsVLTrainer._save_rng_state

    def die(self, folder):
        if self.state.global_step == 18:
            raise KeyboardInterrupt
        save(self, folder)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(CapsVLTrainer, "_save_rng_state", die)
        run(*flags)
    with pytest.raises(InputError, match="unfinished run with another learning_rate"):
        run(*flags, "--learning_rate", 1)
    weights = [load_file(folder / "model.safetensors") for folder in (expected, run(*flags, "--overwrite_output_dir"))]
    assert "checkpoint-12\n" in capsys.readouterr().out
    torch.testing.assert_close(*weights, atol=0, rtol=0)


def test_bad_input_is_named_before_training(run, data, tmp_path):
    (tmp_path / "recipe.yaml").write_text("learning_rat: 1")
    with pytest.raises(InputError, match=r"recipe\.yaml: unknown option 'learning_rat'"):
        run("--recipe", tmp_path / "recipe.yaml")
    with pytest.raises(InputError, match="no field 'num_capsule'"):
        run("--config", "{num_capsule: 3}")
    with pytest.raises(InputError, match="not a multiple"):
        run("--config", "{hidden_size: 33}")
    with pytest.raises(SystemExit):
        run("--no_such_option")
    (data / "images/000000000033.jpg").unlink()
    with pytest.raises(InputError, match=r"val_balanced_questions\.json, question '00003300': the photo"):
        run(data=data)
    assert not (tmp_path / "out").exists()


def test_vqa_trains_on_soft_scores_and_splits_by_photo_without_a_val(run, data, capsys):
    for path in data.glob("v2_*val2014*"):
        path.unlink()
    path = data / "v2_mscoco_train2014_annotations.json"
    annotations = read_json(path)["annotations"]
    write_json(path, {"annotations": [a | {"answers": [*a["answers"][1:], {"answer": "shape"}]} for a in annotations]})
    out = run("--num_answers", 4, "--set_aside", 20, script="run_vqa", data=data)
    config, lines = read_json(out / "config.json"), read_lines(out / "predictions.jsonl")
    assert config["problem_type"] == "multi_label_classification" and len(config["id2label"]) == 4
    photos = {int(line["id"]) // 100 for line in lines}
    assert len(lines) == sum(a["image_id"] in photos for a in annotations) and "Removed 0 " in capsys.readouterr().out
    assert any("eval_answers_accuracy" in entry for entry in read_json(out / "log_history.json"))


def test_gqas_own_features(run, trained, data, tmp_path):
    photos = sorted(path.stem for path in (data / "images").iterdir())
    shutil.rmtree(data / "images")
    write_json(
        data / "spatial/gqa_spatial_info.json", {p: {"file": i % 2, "idx": i // 2} for i, p in enumerate(photos)}
    )
    for shard in range(2):
        with h5py.File(data / f"spatial/gqa_spatial_{shard}.h5", "w") as file:
            file["features"] = np.random.default_rng(shard).random((len(photos), 24, 3, 3), dtype=np.float32)
    out = run("--gqa_spatial_dir", data / "spatial", data=data)
    assert np.shape(read_lines(out / "predictions.jsonl")[0]["map"]) == (3, 3) and "pointing" in read_json(
        out / "results.json"
    )
    with pytest.raises(InputError, match="refuses gqa_spatial's"):
        run("--gqa_spatial_dir", data / "spatial", "--model_name_or_path", trained, data=data, out="other")
    with pytest.raises(InputError, match="needs --gqa_spatial_dir"):
        run("--model_name_or_path", out, out="other")


def test_trainers_options_never_skip_or_spoil_training(run, trained):
    out = run(
        "--model_name_or_path", trained, "--eval_strategy", "steps", "--eval_steps", 1, "--hub_token", "hf_secret"
    )
    assert sum("eval_answers_accuracy" in entry for entry in read_json(out / "log_history.json")) == 2
    assert "hf_secret" not in (out / "run.json").read_text()
    assert read_json(out / "run.json")["learning_rate"] == read_json(trained / "run.json")["learning_rate"]
    for flags in (["--label_smoothing_factor", 0.1], ["--push_to_hub"]):
        with pytest.raises(InputError, match="not supported"):
            run(*flags, out="other")


def test_a_renamed_copy_of_an_evaluation_photo_stays_out(run, data, capsys):
    shutil.copy(data / "images/000000000031.jpg", data / "copy.jpg")
    (data / "t.csv").write_text("image,question,answer\ncopy.jpg,What?,red\nimages/000000000001.jpg,What?,blue")
    run("--sources", "[{format: table, file: t.csv}]", data=data)
    assert "Removed 1 training rows on 1 " in capsys.readouterr().out


def test_the_stand_in_for_val_avoids_photos_that_the_checkpoint_saw(run, trained, scenes, tmp_path, capsys):
    checkpoint = shutil.copytree(trained, tmp_path / "checkpoint")
    write_json(checkpoint / "trained_photos.json", [f"coco:{n}" for n in range(1, 21)])
    sources = f"[{{format: gqa, file: {scenes}/train_balanced_questions.json, images: {scenes}/images}}]"
    out = run("--model_name_or_path", checkpoint, "--sources", sources, data=tmp_path)
    assert min(int(line["id"][:6]) for line in read_lines(out / "predictions.jsonl")) > 20
    run("--model_name_or_path", out, "--do_eval", "--eval_split", "train", out="again")
    assert "of the evaluation photos" in capsys.readouterr().out


def test_a_folder_with_another_backbone_is_refused(run, trained, backbone, tmp_path):
    run("--model_name_or_path", trained, "--do_predict", "--backbone", shutil.copytree(backbone, tmp_path / "copy"))
    with pytest.raises(InputError, match="does not hold the weights"):
        run("--model_name_or_path", trained, "--backbone", save_backbone(tiny_resnet(1), tmp_path / "other"), out="b")


def test_a_local_copy_of_the_presets_backbone_keeps_the_presets_size(backbone, tokenizer_folder, tmp_path):
    copy = save_backbone(
        Dinov2Model(Dinov2Config(hidden_size=32, num_hidden_layers=1, num_attention_heads=2)), tmp_path
    )
    for folder, side in ((copy, 280), (backbone, 224)):
        options = RunArguments(backbone=str(folder), tokenizer_name=str(tokenizer_folder))
        assert build_processor(options, TrainingArguments(use_cpu=True)).image_processor.size["width"] == side
