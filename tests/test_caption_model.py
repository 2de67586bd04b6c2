import copy
import itertools

import pytest
import torch
from test_model import inputs
from transformers import AutoModelForVisualQuestionAnswering

from capsvl import CaptionVQAConfig, CaptionVQAModel

END = 3
TINY = {
    "vocab_size": 50,
    "caption_vocab_size": 12,
    "unk_token_id": 1,
    "bos_token_id": 2,
    "eos_token_id": END,
    "max_caption_tokens": 4,
    "word_vector_size": 8,
    "hidden_size": 16,
    "reader_size": 12,
    "captioner_size": 10,
    "hidden_dropout_prob": 0.0,
    "visual_feature_size": inputs()["visual_features"].shape[1],
    "grid_size": (2, 3),
    "num_labels": 5,
}
VARIANTS = [
    {},
    {"shortcuts": True},
    {"adjust_attention": False},
    {"choose_caption": False},
    {"captions": "agnostic"},
    {"captions": "none"},
]
every_variant = pytest.mark.parametrize("variant", VARIANTS, ids=lambda v: "-".join(map(str, *v.items() or ["full"])))
LABELS = torch.eye(5)[:3]
# Three captions, one, and none. 40 is a word that the captioner does not know.
HUMAN = torch.tensor(
    [
        [[4, 5, 6, END], [7, END, 0, 0], [8, 40, END, 0]],
        [[9, 10, END, 0], [0, 0, 0, 0], [0, 0, 0, 0]],
        [[0, 0, 0, 0], [0, 0, 0, 0], [0, 0, 0, 0]],
    ]
)


def make(seed=0, **changes):
    torch.manual_seed(seed)
    return CaptionVQAModel(CaptionVQAConfig(**TINY | changes)).eval()


def batch():
    return (plain := inputs()) | {"input_ids": plain["input_ids"] % 50}


def attended(model):
    given = batch()
    return model.members[0].attend(
        *(given[n] for n in ("input_ids", "attention_mask", "visual_features", "image_index"))
    )


@pytest.mark.parametrize("seed", range(4))
def test_the_batched_choice_is_that_of_a_loop_over_captions(seed):
    model, seen = make(seed), []
    network = model.members[0]
    attend = network.attend
    network.attend = lambda *given: seen.append(attend(*given)) or seen[-1]
    human = torch.randint(4, 12, (3, 5, 4))
    human[..., -1], human[0, 1, 1:], human[1, 3:] = END, torch.tensor([END, 0, 0]), 0
    output = model(**batch(), caption_ids=human, caption_labels=human)

    features, products, losses = seen[0][2], torch.zeros(3, 5), torch.zeros(3, 5)
    for q, k in itertools.product(range(3), range(5)):
        likelihood = network.captioner.log_probabilities(features[q : q + 1], human[q : q + 1, k : k + 1]).sum()
        gradients = [
            torch.autograd.grad(y, features, retain_graph=True)[0] for y in (output.logits[q].max(), likelihood)
        ]
        products[q, k], losses[q, k] = (gradients[0] * gradients[1]).sum(), -likelihood.detach()
    (direction,) = torch.autograd.grad(output.logits.amax(-1).sum(), features)
    assert products[0].abs().min() > 1e-4
    torch.testing.assert_close(network.captioner.agreements(features, direction, human), products, atol=1e-4, rtol=1e-4)
    chosen = [int(row.argmax()) if row.max() > 0 else -1 for row in products]
    assert output.chosen_captions.tolist() == chosen
    assert output.losses["captions"].item() == pytest.approx(
        sum(losses[q, k] for q, k in enumerate(chosen) if k >= 0) / 3
    )


def test_no_caption_is_learned_from_when_none_passes_the_threshold():
    model = make(agreement_threshold=1e6).train()
    output = model(**batch(), caption_ids=HUMAN, caption_labels=HUMAN, labels=LABELS)
    output.loss.backward()
    assert output.chosen_captions.tolist() == [-1] * 3 and output.losses["captions"] == 0
    assert not any(parameter.grad.any() for parameter in model.members[0].captioner.parameters())


def test_a_missing_caption_is_never_chosen():
    chosen = make(agreement_threshold=-1e6)(**batch(), caption_ids=HUMAN, caption_labels=HUMAN).chosen_captions
    assert chosen[1:].tolist() == [0, -1]


@every_variant
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_every_parameter_learns(variant, dtype):
    model = make(agreement_threshold=-1e6, **variant).train()
    with torch.autocast("cpu", enabled=dtype == torch.bfloat16):
        model(**batch(), caption_ids=HUMAN, caption_labels=HUMAN, labels=LABELS).loss.backward()
    assert [name for name, p in model.named_parameters() if not (p.grad.isfinite().all() and p.grad.any())] == []


@every_variant
@pytest.mark.parametrize("captions", [None, HUMAN])
def test_a_result_does_not_depend_on_its_batch(variant, captions):
    model, given = make(**variant), batch()
    together = model(**given, caption_ids=captions, output_grounding=True)
    own = None if captions is None else captions[1:2, :1, :3]
    alone = model(given["input_ids"][1:2, :4], given["visual_features"][:1], caption_ids=own, output_grounding=True)
    for name in ("logits", "grounding", "unadjusted_grounding"):
        torch.testing.assert_close(alone[name][0], together[name][1], atol=1e-4, rtol=1e-4)


def test_captions_change_the_answer_and_adjust_the_map():
    first, second = (make()(**batch(), caption_ids=ids, output_grounding=True) for ids in (HUMAN, HUMAN.roll(1, 0)))
    assert torch.equal(first.unadjusted_grounding, second.unadjusted_grounding)
    assert not torch.allclose(first.grounding, second.grounding) and not torch.allclose(first.logits, second.logits)
    assert ((first.word_weights > 0) == (HUMAN > 0)).all() and first.word_weights.max() < 1
    torch.testing.assert_close(first.grounding.sum((1, 2)), torch.ones(3))
    plain = make(adjust_attention=False)(**batch(), output_grounding=True)
    torch.testing.assert_close(plain.grounding, plain.unadjusted_grounding)


@pytest.mark.parametrize("kind", ["relevant", "agnostic"])
def test_only_a_relevant_caption_depends_on_the_question(kind):
    model = make(captions=kind)
    two_questions_of_one_photo = batch()["image_index"] == batch()["image_index"].mode().values
    first, second = model.members[0].captioner.log_probabilities(attended(model)[3], HUMAN[[0, 0, 0]])[
        two_questions_of_one_photo
    ]
    assert torch.allclose(first, second) == (kind == "agnostic")


def test_a_wide_beam_finds_the_likeliest_captions_in_order():
    model = make(caption_vocab_size=7, max_caption_tokens=2)
    every = [[*words, END, 0][:3] for length in (1, 2) for words in itertools.product([4, 5, 6], repeat=length)]
    scores = model.members[0].captioner.log_probabilities(attended(model)[3], torch.tensor([every] * 3))
    best = [[every[k] for k in row.argsort(descending=True)] + [[0, 0, 0]] * 2 for row in scores]
    assert model.write_captions(**batch(), decoding="beam", count=14).tolist() == best


def test_greedy_is_a_beam_of_one_and_leads_the_default():
    model = make()
    greedy = model.write_captions(**batch())
    assert greedy.tolist() == model.write_captions(**batch(), decoding="beam", count=1).tolist()
    own = model(**batch()).caption_ids
    assert own.shape[:2] == (3, 5) and own[:, :1, : greedy.shape[-1]].tolist() == greedy.tolist()
    assert ((own == END).sum(-1) == 1).all() and not torch.isin(own, torch.tensor([1, 2])).any()


@pytest.mark.parametrize("answer", ["yes", "no"])
def test_steering_names_the_questions_thing_once_unless_the_answer_denies_it(answer):
    model = make(steering=100, id2label=dict.fromkeys(range(5), answer))
    given = {"input_ids": torch.tensor([[2, 7, 8, END]] * 2), "visual_features": batch()["visual_features"]}
    plain = model(**given).caption_ids
    model.members[0].captioner.is_thing[[7, 9]] = True
    steered = model(**given).caption_ids
    assert torch.equal(steered[:, 1:], plain[:, 1:]) and (plain[:, 0, 0] != 7).any()
    if answer == "no":
        assert torch.equal(steered, plain)
    else:
        assert (steered[:, 0, 0] == 7).all() and not (steered[:, 0, :4] == 7).all(1).any()


def test_samples_follow_the_captioners_probabilities():
    model = make(caption_vocab_size=7, max_caption_tokens=1)
    words = model.write_captions(**batch(), decoding="sample", count=4000)[0, :, 0]
    captioner = model.members[0].captioner
    expected = captioner.log_probabilities(attended(model)[3][:1], torch.tensor([[[4], [5], [6]]]))[0].softmax(0)
    torch.testing.assert_close(words.bincount()[4:] / 4000, expected, atol=0.03, rtol=0)


@every_variant
def test_save_and_reload_is_exact(tmp_path, variant):
    model = make(**variant)
    model.save_pretrained(tmp_path)
    reloaded = copy.deepcopy(AutoModelForVisualQuestionAnswering.from_pretrained(tmp_path))  # which aligns its weights
    torch.testing.assert_close(dict(reloaded(**batch())), dict(model(**batch())), atol=0, rtol=0)


def test_an_ensemble_averages_its_members_and_can_be_saved(tmp_path):
    models = [make(seed) for seed in range(3)]
    CaptionVQAModel.ensemble(models).save_pretrained(tmp_path)
    whole = CaptionVQAModel.from_pretrained(tmp_path)(**batch(), output_grounding=True)
    for name in ("logits", "grounding"):
        torch.testing.assert_close(
            whole[name], sum(model(**batch(), output_grounding=True)[name] for model in models) / 3
        )
    models[1].set_answers(list("abcde"))
    with pytest.raises(ValueError, match="id2label differs"):
        CaptionVQAModel.ensemble(models)
