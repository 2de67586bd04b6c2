"""Each faster way of running a model gives the plain way's results."""

import pytest
import torch
from conftest import save_backbone, tiny_resnet
from test_model import every_variant, inputs, labels_for, make
from transformers import Dinov2Config, Dinov2Model, pipeline

from capsvl import CapsVLForPreTraining, CapsVLImageProcessor
from capsvl.errors import InputError
from capsvl.fast_inference import twin
from capsvl.layers import drop
from capsvl.packed_layers import Int8Linear, PackedLinear, can_pack
from capsvl.predictor import Predictor

packs = pytest.mark.skipif(not can_pack(torch.device("cpu"), torch.bfloat16), reason="this CPU has no bfloat16")


def error(ours, plain):
    return float((ours.float() - plain).norm() / plain.norm())


@pytest.mark.slow
@every_variant
def test_the_network_compiles_whole_and_gives_the_same_results(variant):
    """Compiled, it takes the paths that a GPU takes, which never ask the host for a count."""
    torch.compiler.reset()
    model, batch = make(**variant), inputs() | {"labels": torch.tensor([0, 3, -100])}
    batch["output_grounding"] = model.config.use_co_attention
    compiled, plain = torch.compile(model, fullgraph=True, backend="eager")(**batch), model(**batch)
    for name in ("loss", "logits", "grounding", "word_grounding"):
        torch.testing.assert_close(compiled.get(name), plain.get(name), atol=1e-4, rtol=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize("grounding", ["attention", "evidence"])
def test_a_pretraining_step_compiles_whole(grounding):
    torch.compiler.reset()
    model = make(
        CapsVLForPreTraining, grounding=grounding, hidden_dropout_prob=0, attention_probs_dropout_prob=0
    ).train()
    batch = inputs() | labels_for(CapsVLForPreTraining)
    compiled = torch.compile(model, fullgraph=True, backend="eager")(**batch)
    torch.testing.assert_close(compiled.losses, model(**batch).losses, atol=1e-4, rtol=1e-4)


@packs
@pytest.mark.parametrize("grounding", ["attention", "evidence"])
@pytest.mark.parametrize("int8", [False, True])
def test_a_twin_agrees_with_its_model_and_leaves_it_alone(grounding, int8):
    model = make(grounding=grounding).requires_grad_(False)
    plain, fast = model(**inputs()).logits, twin(model, torch.bfloat16, int8)
    assert isinstance(fast.capsvl.text_encoder.layers[0].expand, Int8Linear if int8 else PackedLinear)
    with torch.autocast("cpu"):
        assert 0 < error(fast(**inputs()).logits, plain) < 0.1
    assert torch.equal(model(**inputs()).logits, plain) and model.config._attn_implementation == "sdpa"


@packs
def test_int8_keeps_small_tokens_beside_large_ones():
    torch.manual_seed(0)
    layer, tokens = torch.nn.Linear(64, 32, bias=False), torch.randn(50, 3, 64) * torch.tensor([1e-3, 1, 1e3])[:, None]
    with torch.no_grad():
        ours, plain = Int8Linear(layer)(tokens.bfloat16()), layer(tokens)
        assert all(error(ours[:, n], plain[:, n]) < 0.02 for n in range(3))
        assert not Int8Linear(layer)(torch.zeros(2, 64)).any()


@packs
@pytest.mark.parametrize("kind", ["resnet", "dinov2"])
def test_a_packed_backbone_gives_the_plain_features(kind, scenes, tmp_path):
    network = tiny_resnet()
    network.train()(torch.randn(4, 3, 32, 32) * 3 + 1)  # so that its normalisation has something to fold in
    if kind == "dinov2":
        network = Dinov2Model(
            Dinov2Config(hidden_size=32, num_hidden_layers=2, num_attention_heads=2, initializer_range=0.2)
        )
    processor, photos = (
        CapsVLImageProcessor(save_backbone(network, tmp_path)),
        sorted((scenes / "images").iterdir())[:3],
    )
    for side in (56, 112):
        processor.size = {"height": side, "width": side}
        plain, fast = (processor.to("cpu", dtype)(photos).visual_features for dtype in (torch.float32, torch.bfloat16))
        assert 0 < error(fast, plain) < 0.03


@pytest.mark.parametrize("chance", [0.0, 0.1, 0.5, 0.999])
def test_dropout_drops_its_share_of_each_place_in_a_draw_and_follows_the_seed(chance):
    ones = torch.ones(100_003)
    torch.manual_seed(0)
    dropped = drop(ones, chance)
    assert dropped.max() == pytest.approx(1 / (1 - chance))
    assert [float((dropped[n::4] == 0).float().mean()) for n in range(4)] == pytest.approx([chance] * 4, abs=0.01)
    torch.manual_seed(0)
    assert torch.equal(drop(ones, chance), dropped)


def test_the_stem_trains_on_what_it_computes_when_answering():
    stem, features = make().capsvl.photo_encoder.stem, inputs()["visual_features"]
    assert stem.kernel_size == (3, 3)
    torch.testing.assert_close(stem.train()(features), stem.eval()(features))


def test_int8_is_refused_where_it_cannot_run(processor):
    with pytest.raises(InputError, match="int8 needs"):
        Predictor(make(), processor, dtype=torch.float32, int8=True)


def test_a_pipeline_follows_a_change_of_answers(trained, scenes, monkeypatch):
    monkeypatch.setattr("capsvl.predictor.WIDE_MODEL", 0)
    ask, photo = pipeline("grounded-vqa", model=str(trained)), str(scenes / "images/000000000001.jpg")
    answers = [*ask.model.config.id2label.values(), *(f"thing {n}" for n in range(70))]
    for count in (len(answers) - 1, len(answers)):
        ask.model.set_answers(answers[:count], ask.processor.tokenizer)
        assert len(ask(photo, "What?", top_k=1000)["answers"]) == count


def test_a_pipeline_follows_changes_to_its_model(trained, scenes, monkeypatch):
    monkeypatch.setattr("capsvl.predictor.WIDE_MODEL", 0)
    ask, photo = pipeline("grounded-vqa", model=str(trained)), str(scenes / "images/000000000001.jpg")
    other = ask(photo, "What?")["answers"][-1]["answer"]
    ask.model.answer_head[-1].bias.data[ask.model.config.label2id[other]] += 100
    assert ask(photo, "What?")["answer"] == other
