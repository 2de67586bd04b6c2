import copy
import subprocess
import sys

import pytest
import torch
from transformers import AutoModel, AutoModelForPreTraining, AutoModelForVisualQuestionAnswering

from capsvl import CapsVLConfig, CapsVLForPreTraining, CapsVLForQuestionAnswering, CapsVLModel
from capsvl.readouts import read_out

TINY = {
    "vocab_size": 50,
    "hidden_size": 32,
    "num_hidden_layers": 3,
    "num_attention_heads": 4,
    "intermediate_size": 48,
    "visual_feature_size": 10,
    "grid_size": [3, 4],
    "num_capsules": 6,
    "num_labels": 5,
    "word_vector_size": 12,
    "evidence_size": 8,
}
VARIANTS = {
    "paper": {},
    "no residual": {"residual_capsules": False},
    "no capsules": {"use_capsules": False},
    "more capsules": {"num_capsules": 24},
    "vit layers": {"visual_norm_first": True},
    "stage 1": {"use_co_attention": False},
    "evidence": {"grounding": "evidence"},
    "evidence, places": {"grounding": "evidence", "place_tokens": {"below": [*range(5, 25)], "asks": [*range(30, 50)]}},
    "evidence, no capsules": {"grounding": "evidence", "use_capsules": False},
    "evidence, stage 1": {"grounding": "evidence", "use_co_attention": False},
}
every_variant = pytest.mark.parametrize("variant", VARIANTS.values(), ids=VARIANTS)


def make(kind=CapsVLForQuestionAnswering, **changes):
    torch.manual_seed(0)
    return kind(CapsVLConfig(**TINY | changes)).eval()


def inputs(grid=(3, 4)):
    generator = torch.Generator().manual_seed(1)
    mask = (torch.arange(7) < torch.tensor([7, 4, 5])[:, None]).long()
    ids = torch.randint(5, 50, (3, 7), generator=generator).index_fill(1, torch.tensor(0), 2) * mask
    features = torch.randn(2, 10, *grid, generator=generator)
    return {
        "input_ids": ids,
        "attention_mask": mask,
        "visual_features": features,
        "image_index": torch.tensor([1, 0, 1]),
    }


def labels_for(kind):
    present, things = torch.tensor([[1.0, 0], [-1, 1]]), torch.tensor([1.0, 0])
    words = {"token_ids": torch.tensor([[7, 0], [8, 9]]), "present": present, "things": things}
    labels = {"labels": torch.tensor([1, 4, 0]), "evidence_labels": words}
    if kind is CapsVLForPreTraining:
        words = torch.full((3, 7), -100).index_fill(1, torch.tensor(2), 9)
        labels |= {"word_labels": words, "matching_labels": torch.tensor([1, 0, 1])}
    return labels


def test_the_default_is_the_papers_size():
    with torch.device("meta"):
        assert round(CapsVLForQuestionAnswering(CapsVLConfig(num_labels=1842)).num_parameters() / 1e6) == 141


@every_variant
@pytest.mark.parametrize("kind", [CapsVLForQuestionAnswering, CapsVLForPreTraining])
def test_every_parameter_gets_a_gradient(kind, variant):
    model = make(kind, **variant).train()
    model(**inputs(), **labels_for(kind)).loss.backward()
    assert [name for name, p in model.named_parameters() if p.grad is None or not p.grad.any()] == []


@every_variant
@pytest.mark.parametrize("kernel", ["eager", "sdpa"])
def test_a_result_does_not_depend_on_its_batch_padding_or_kernel(variant, kernel):
    model, batch = make(**variant), inputs()
    with_map = model.config.use_co_attention
    together = model(**batch, output_grounding=with_map)
    model.set_attn_implementation(kernel)
    alone = model(batch["input_ids"][1:2, :4], batch["visual_features"][:1], output_grounding=with_map)
    for name in ["logits", "grounding"] if with_map else ["logits"]:
        torch.testing.assert_close(alone[name][0], together[name][1], atol=1e-4, rtol=1e-4)


@every_variant
@pytest.mark.parametrize(
    ("kind", "auto"),
    [
        (CapsVLModel, AutoModel),
        (CapsVLForQuestionAnswering, AutoModelForVisualQuestionAnswering),
        (CapsVLForPreTraining, AutoModelForPreTraining),
    ],
)
def test_save_and_reload_is_exact(tmp_path, kind, auto, variant):
    model = make(kind, **variant)
    model.save_pretrained(tmp_path)
    reloaded = auto.from_pretrained(tmp_path)
    assert type(reloaded) is kind and (tmp_path / "model.safetensors").exists()
    torch.testing.assert_close(reloaded.state_dict(), model.state_dict(), atol=0, rtol=0)
    # Loaded weights lie in the mapped file, and a CPU's products round by how their operands are aligned.
    aligned = copy.deepcopy(reloaded)
    torch.testing.assert_close(dict(aligned(**inputs())), dict(model(**inputs())), atol=0, rtol=0)


@every_variant
def test_bfloat16_stays_finite(variant):
    model, batch = make(**variant), inputs()
    batch["visual_features"] = batch["visual_features"] * torch.tensor([0, 1000])[:, None, None, None]
    with torch.autocast("cpu", torch.bfloat16):
        loss = model(**batch, **labels_for(None)).loss
    loss.backward()
    assert all(p.grad.isfinite().all() for p in model.parameters())
    output = model.bfloat16()(**batch, output_grounding=model.config.use_co_attention)
    assert all(value.isfinite().all() for value in output.values())


@pytest.mark.parametrize("grounding", ["attention", "evidence"])
@pytest.mark.parametrize("grid", [(3, 4), (1, 1), (9, 5)])
def test_outputs_on_any_grid(grid, grounding):
    output = make(grounding=grounding)(**inputs(grid), output_grounding=True, output_capsules=True)
    assert output.grounding.shape == (3, *grid) and output.grounding.min() >= 0
    assert torch.allclose(output.head_grounding.mean(1), output.grounding) or grounding == "evidence"
    assert output.head_grounding.shape == (3, 4, *grid) and output.capsule_activations.shape == (2, 6, *grid)
    torch.testing.assert_close(output.capsule_masks.sum(-1), torch.ones(3, 3))


def test_the_map_is_top_row_first():
    model, batch = make(stem_kernel_size=1), inputs()
    torch.nn.init.zeros_(model.capsvl.photo_encoder.positions)
    batch["visual_features"] = torch.ones(2, 10, 3, 4)
    batch["visual_features"][:, :5, 0, 3] = -3
    grid = model(**batch, output_grounding=True).grounding[0]
    assert ((grid - grid[1, 1]).abs() > 1e-6).nonzero().tolist() == [[0, 3]]


@pytest.mark.parametrize("grounding", ["attention", "evidence"])
def test_the_first_mask_depends_on_the_question(grounding):
    masks = make(grounding=grounding)(**inputs(), output_capsules=True).capsule_masks
    assert (masks[0, 0] - masks[2, 0]).abs().max() > 1e-3


def test_photo_work_is_done_once_for_each_photo():
    model, seen = make(), []
    model.capsvl.photo_encoder.capsules.register_forward_hook(lambda _, args, __: seen.append(len(args[0])))
    model(**inputs())
    assert seen == [2]


def test_answering_computes_the_same_summary_as_the_full_streams():
    model = make()
    full = model.capsvl(**inputs())
    assert full.visual_hidden_state.shape == (3, 13, 32)
    torch.testing.assert_close(model.answer_head(full.pooler_output), model(**inputs()).logits, atol=1e-5, rtol=1e-5)


def test_gradient_checkpointing_changes_nothing():
    gradients = []
    for enabled in (False, True):
        model = make().train()
        if enabled:
            model.gradient_checkpointing_enable()
        model(**inputs(), **labels_for(None)).loss.backward()
        gradients.append([p.grad for p in model.parameters()])
    torch.testing.assert_close(*gradients)


def test_soft_scores_use_binary_cross_entropy():
    model, scores = make(), torch.rand(3, 5)
    output = model(**inputs(), labels=scores)
    p = output.logits.sigmoid()
    torch.testing.assert_close(output.loss, -(scores * p.log() + (1 - scores) * (1 - p).log()).sum(1).mean())
    torch.testing.assert_close(model.probabilities(output.logits), p)


def test_a_mismatched_pair_gets_no_answer_loss():
    model, labels = make(CapsVLForPreTraining), labels_for(CapsVLForPreTraining)
    output = model(**inputs(), **labels)
    expected = torch.nn.functional.cross_entropy(output.logits[[0, 2]], labels["labels"][[0, 2]])
    torch.testing.assert_close(output.losses["answers"], expected)
    torch.testing.assert_close(output.loss, sum(output.losses.values()))
    assert model(**inputs(), **labels | {"matching_labels": torch.zeros(3).long()}).losses["answers"] == 0


@every_variant
def test_new_heads_are_initialised_on_loading(tmp_path, variant):
    base = make(CapsVLModel, **variant)
    base.save_pretrained(tmp_path)
    model = CapsVLForPreTraining.from_pretrained(tmp_path, use_co_attention=True)
    assert all(p.abs().max() < 10 for p in model.parameters()) and not model.word_bias.any()
    assert all(torch.equal(model.capsvl.state_dict()[name], p) for name, p in base.state_dict().items())


@every_variant
def test_answer_rows_carry_over_by_their_strings(variant, processor):
    model = make(id2label=dict(enumerate("abcde")), vocab_size=len(processor.tokenizer), **variant)
    model.set_answers(list("abcde"), processor.tokenizer)
    before = model(**inputs()).logits
    model.set_answers(["e", "new", "b"], processor.tokenizer)
    torch.testing.assert_close(model(**inputs()).logits[:, [0, 2]], before[:, [4, 1]])
    assert model.config.id2label == {0: "e", 1: "new", 2: "b"}


def test_grad_cam_is_attention_times_its_positive_gradient():
    model = make()
    output = model(**inputs(), output_grounding=True)
    output.cross_attention.retain_grad()
    output.logits[1].max().backward()
    expected = (output.cross_attention * output.cross_attention.grad.relu())[1, :, 0, 1:].mean(0).view(3, 4)
    assert expected.any()
    with torch.inference_mode():
        torch.testing.assert_close(read_out(model.requires_grad_(False), inputs(), "gradcam")[1][1], expected)


def test_unpaired_or_foreign_features_are_refused():
    model, batch = make(), inputs()
    with pytest.raises(ValueError, match="image_index"):
        model(batch["input_ids"], batch["visual_features"])
    with pytest.raises(ValueError, match=r"takes \(photos, 10"):
        model(batch["input_ids"], torch.zeros(3, 11, 3, 4))


def test_a_pickled_checkpoint_is_refused(tmp_path):
    model = make()
    model.config.save_pretrained(tmp_path)
    torch.save(model.state_dict(), tmp_path / "pytorch_model.bin")
    with pytest.raises(OSError, match="safetensors"):
        AutoModel.from_pretrained(tmp_path)


@pytest.mark.slow
@pytest.mark.parametrize(
    "imports", ["capsvl, transformers", "transformers, capsvl", "capsvl.modeling_capsvl, transformers"]
)
def test_importing_the_package_registers_the_auto_classes(tmp_path, imports):
    make().save_pretrained(tmp_path)
    code = f"import {imports}; print(type(transformers.AutoModel.from_pretrained({str(tmp_path)!r})).__name__)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "CapsVLModel"


@pytest.mark.slow
def test_the_processor_loads_after_an_inner_module_was_imported_first():
    code = "import capsvl.evidence; capsvl.CapsVLProcessor.from_pretrained(capsvl.STARTER_CHECKPOINT)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
