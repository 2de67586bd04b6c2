import shutil

import pytest
import torch
from conftest import ROOT, read_json, run_example, write_json
from PIL import Image
from safetensors.torch import load_file
from transformers import BertConfig, BertModel, ViTConfig, ViTModel

from capsvl import CapsVLConfig, CapsVLForPreTraining, CapsVLModel
from capsvl.errors import InputError
from capsvl.layers import padding_bias
from capsvl.training.pretrained_layers import start_text_from_bert, start_visual_from_vit

SIZES = {"hidden_size": 16, "num_attention_heads": 2, "intermediate_size": 24}
FROZEN = tuple(f"capsvl.{part}." for part in ("text_encoder", "photo_encoder", "visual_encoder", "evidence", "focus"))
RECIPES = ROOT / "recipes"


@pytest.fixture(scope="module")
def pretrained(tmp_path_factory, scenes, tiny_flags):
    out = tmp_path_factory.mktemp("pretrained")
    run_example("run_pretraining", *tiny_flags, "--data_dir", scenes, "--output_dir", out, "--max_steps", 4)
    return out


def test_both_stages_log_each_loss_and_its_accuracy(pretrained):
    for folder in (pretrained / "stage1", pretrained):
        logged = {key for entry in read_json(folder / "log_history.json") for key in entry}
        for task in ("words", "matching", "answers"):
            assert {f"{task}_loss", f"eval_{task}_loss", f"eval_{task}_accuracy"} <= logged
            assert 0 <= read_json(folder / "results.json")[f"{task}_accuracy"] <= 1


def test_stage_2_leaves_the_encoders_bit_for_bit(pretrained):
    first, second = (load_file(folder / "model.safetensors") for folder in (pretrained / "stage1", pretrained))
    assert all("co_attention" in name for name in second.keys() - first.keys()) and len(second) > len(first)
    for name, weights in first.items():
        assert torch.equal(weights, second[name]) == (name.startswith(FROZEN) or name.endswith("vectors")), name


def test_stage_2_spends_no_backward_pass_on_the_encoders(pretrained):
    model, seen = CapsVLForPreTraining.from_pretrained(pretrained).train(), []
    model.capsvl.freeze_encoders()
    model.capsvl.co_attention.register_forward_pre_hook(lambda _, args: seen.extend(args[:2]))
    assert model(torch.ones(1, 4).long(), torch.ones(1, 24, 4, 4)).logits.requires_grad
    assert [states.grad_fn for states in seen] == [None, None]


@pytest.mark.parametrize("stage", ["stage1", "."])
def test_fine_tuning_carries_on_with_answer_rows_by_string(pretrained, scenes, tmp_path, stage):
    vocabulary = write_json(tmp_path / "answers.json", ["unseen", "yes", "red"])
    flags = ["--model_name_or_path", pretrained / stage, "--answer_vocabulary", vocabulary, "--learning_rate", 0]
    run_example("run_gqa", *flags, "--data_dir", scenes, "--output_dir", tmp_path, "--max_steps", 1)
    before, after = (load_file(folder / "model.safetensors") for folder in (pretrained / stage, tmp_path))
    rows = [read_json(pretrained / "config.json")["label2id"][answer] for answer in ("yes", "red")]
    assert torch.equal(after["answer_head.3.weight"][1:], before["answer_head.3.weight"][rows])
    assert torch.equal(after["capsvl.pooler.weight"], before["capsvl.pooler.weight"])


def scrambled(model, folder):
    """Fresh norms and biases are all alike, which would hide a mix-up between them."""
    for parameter in model.parameters():
        torch.nn.init.normal_(parameter, std=0.3)
    model.save_pretrained(folder)
    return model.eval()


@torch.no_grad()
def test_copied_layers_compute_what_the_originals_do(tmp_path):
    bert = scrambled(BertModel(BertConfig(**SIZES, num_hidden_layers=3, vocab_size=40)), tmp_path / "bert")
    vit = scrambled(ViTModel(ViTConfig(**SIZES, num_hidden_layers=3)), tmp_path / "vit")
    ours = CapsVLModel(CapsVLConfig(**SIZES, num_hidden_layers=2, vocab_size=40, visual_norm_first=True)).eval()
    start_text_from_bert(ours, str(tmp_path / "bert"))
    start_visual_from_vit(ours, str(tmp_path / "vit"))

    ids, mask = torch.randint(40, (2, 6)), torch.tensor([[1] * 6, [1] * 4 + [0] * 2])
    del bert.encoder.layer[0]
    expected = bert(ids, mask).last_hidden_state
    torch.testing.assert_close(ours.text_encoder(ids, padding_bias(mask, torch.float32))[-1], expected)
    states = expected = torch.randn(2, 5, 16)
    for layer, original in zip(ours.visual_encoder.layers, vit.layers[1:], strict=True):
        states, expected = layer(states)[0], original(expected)
    torch.testing.assert_close(ours.visual_encoder.norm(states), vit.layernorm(expected))
    with pytest.raises(InputError, match="model_type=vit"):
        start_text_from_bert(ours, str(tmp_path / "vit"))


@pytest.fixture
def paper_data(scenes, tmp_path):
    """Every file that the paper's recipes read. Visual Genome's photos 501 and 531 are COCO's 1 and 31."""
    data = shutil.copytree(scenes, tmp_path / "data")
    (data / "annotations").mkdir()
    for path in data.glob("captions_*"):
        path.rename(data / "annotations" / path.name)
    for path in list(data.glob("v2_*")):
        shutil.copy(path, data / path.name.removeprefix("v2_"))
    for number in (1, 31):
        shutil.copy(data / f"images/{number:012d}.jpg", data / f"images/{500 + number}.jpg")
    write_json(data / "image_data.json", [{"image_id": 500 + n, "coco_id": n} for n in (1, 31)])
    regions = [{"regions": [{"region_id": n, "image_id": n, "phrase": "a red shape"}]} for n in (501, 531)]
    write_json(data / "region_descriptions.json", regions)
    pairs = [{"qa_id": 1, "question": "What is it?", "answer": "A circle."}]
    write_json(data / "dataset_v7w_telling.json", {"images": [{"image_id": 531, "split": "train", "qa_pairs": pairs}]})
    return data


def test_evaluation_photos_stay_out_across_id_schemes(paper_data, tiny_flags, tmp_path, capsys):
    flags = [*tiny_flags, "--data_dir", paper_data, "--stage", 1, "--max_steps", 1]
    run_example("run_pretraining", *flags, "--output_dir", tmp_path / "a")
    assert "Removed 2 training rows on 1 evaluation photos" in capsys.readouterr().out
    (paper_data / "image_data.json").unlink()
    with pytest.raises(InputError, match=r"image_data\.json"):
        run_example("run_pretraining", *flags, "--output_dir", tmp_path / "b")


def shrunk(tiny_flags):
    """Keep a recipe's own preset, but narrow its model."""
    return [*tiny_flags[2:], "--config", SIZES, "--max_steps", 2, "--per_device_train_batch_size", 8]


@pytest.mark.parametrize(
    "recipe",
    [*RECIPES.glob("*/pretraining.yaml"), *sorted(RECIPES.glob("paper/ablations/*"))],
    ids=lambda path: path.stem,
)
def test_pretraining_recipes(recipe, paper_data, tiny_flags, tokenizer_folder, tmp_path):
    flags = ["--recipe", recipe, *shrunk(tiny_flags), "--dataloader_num_workers", 0, "--max_validation_rows", 20]
    if "bert" in recipe.name:
        vocabulary = len(read_json(f"{tokenizer_folder}/tokenizer.json")["model"]["vocab"])
        BertModel(BertConfig(**SIZES, vocab_size=vocabulary)).save_pretrained(tmp_path / "bert")
        ViTModel(ViTConfig(**SIZES)).save_pretrained(tmp_path / "vit")
        flags += ["--text_init", tmp_path / "bert", "--visual_init", tmp_path / "vit"]
    run_example("run_pretraining", *flags, "--data_dir", paper_data, "--output_dir", tmp_path / "out")
    config = CapsVLConfig.from_pretrained(tmp_path / "out")
    assert config.grounding == "attention"
    assert config.use_capsules == (recipe.stem != "no_capsules")
    assert config.residual_capsules == (recipe.stem != "no_residual_capsules")
    assert config.visual_norm_first == ("vit" in recipe.stem)
    assert config.num_capsules == (int(recipe.stem[-2:]) if recipe.stem.startswith("capsules") else 16)


@pytest.mark.parametrize("recipe", sorted(RECIPES.glob("*/gqa.yaml")), ids=lambda path: path.parent.name)
def test_gqa_recipes(recipe, scenes, tiny_flags, tmp_path):
    run_example("run_gqa", "--recipe", recipe, *shrunk(tiny_flags), "--data_dir", scenes, "--output_dir", tmp_path)
    assert read_json(tmp_path / "scores.json")["protocol"] == (
        "published" if recipe.parent.name == "paper" else "strict"
    )


def test_the_vqa_hat_recipe_leaves_out_hats_photos(paper_data, tiny_flags, tmp_path, capsys):
    (tmp_path / "hat").mkdir()
    for name in ("3100_1", "3100_2", "3201_1"):
        Image.linear_gradient("L").save(tmp_path / f"hat/{name}.png")
    flags = ["--recipe", RECIPES / "paper/vqa_hat.yaml", *shrunk(tiny_flags), "--set_aside", 20]
    run_example(
        "run_vqa", *flags, "--hat_dir", tmp_path / "hat", "--data_dir", paper_data, "--output_dir", tmp_path / "out"
    )
    assert "on 2 evaluation photos" in capsys.readouterr().out
    assert [row["question_id"] for row in read_json(tmp_path / "out/val_submission.json")] == [3100, 3201]
    assert -1 <= read_json(tmp_path / "out/results.json")["rank_correlation"] <= 1
