import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage
from test_batches import corpus_of
from test_model import inputs, labels_for, make

from capsvl import CapsVLForQuestionAnswering, evidence_maps
from capsvl.errors import InputError
from capsvl.metrics import detect_boxes
from capsvl.readouts import read_out
from capsvl.shown_maps import prominence
from capsvl.training.nouns import Nouns
from capsvl.training.photo_words import PhotoWords


def test_one_pass_gives_the_answer_the_map_and_each_words_map():
    model, batch = make(grounding="evidence"), inputs()
    model.capsvl.evidence.continues_word[batch["input_ids"][0, 2]] = True
    output = model(**batch, output_grounding=True)
    assert output.word_grounding.shape == (3, 7, 3, 4) and output.grounding.amax((1, 2)).tolist() == [1, 1, 1]
    assert (output.word_grounding.amax((2, 3)) == batch["attention_mask"]).all()
    torch.testing.assert_close(output.word_grounding[0, 1], output.word_grounding[0, 2])  # two pieces of one word
    torch.testing.assert_close(output.word_weights.sum(1), torch.ones(3))
    assert output.word_weights[0, 2] == 0 and not output.word_weights[1, 4:].any()


def test_answers_cannot_bend_the_maps():
    model = make(grounding="evidence").train()
    model(**inputs(), labels=labels_for(None)["labels"]).loss.backward()
    assert {name for name, p in model.named_parameters() if not p.grad.any()} == {
        f"capsvl.evidence.{name}" for name, _ in model.capsvl.evidence.named_parameters()
    }


def test_capsules_and_their_selection_are_on_the_path_to_the_answer():
    model = make(grounding="evidence").requires_grad_(False)
    for parameter in (model.capsvl.photo_encoder.capsules.transforms, model.capsvl.visual_encoder.selector.mask.weight):
        before = model(**inputs()).logits
        parameter.neg_()
        assert (model(**inputs()).logits - before).abs().max() > 0.01


@pytest.mark.parametrize("readout", ["evidence", "attention", "gradcam"])
def test_every_readout_covers_the_grid(readout):
    maps = read_out(make(grounding="evidence"), inputs(), readout)[1]
    assert maps.shape == (3, 3, 4) and maps.min() >= 0 and maps.any()
    with pytest.raises(InputError, match="no readout 'evidence'"):
        read_out(make(), inputs(), "evidence")


def test_an_outline_keeps_comparable_regions_and_drops_specks():
    grid = torch.zeros(20, 20)
    grid[2:8, 2:8], grid[12:18, 10:17], grid[2, 17] = 1, 0.95, 1
    boxes = detect_boxes(evidence_maps.outline(grid.flatten(), grid.shape), 20, 20)
    assert boxes == [[2, 2, 8, 8], [10, 12, 17, 18]]


@given(st.integers(0, 2**32))
def test_regions_are_cells_that_share_an_edge(seed):
    mask = np.random.default_rng(seed).random((6, 9)) < 0.45
    ours = evidence_maps._label_regions(torch.from_numpy(mask).flatten(), torch.Size(mask.shape))
    expected, count = ndimage.label(mask)
    assert len(set(zip(ours.tolist(), expected.ravel(), strict=True))) == len(set(ours.tolist())) == count + 1


def test_nouns_are_found_from_their_use():
    nouns = Nouns(["Is the kettle shiny?", "What color is the kettle?", "A kettle on the left.", "Any kettles?"] * 20)
    assert [nouns.is_thing(word) for word in ("kettle", "kettles", "shiny", "left", "unseen")] == [
        True,
        True,
        False,
        False,
        None,
    ]
    assert [nouns.singular(word) for word in ("kettles", "people", "glass")] == ["kettle", "person", "glass"]


def test_a_photo_has_only_the_words_that_its_text_asserts(processor):
    texts = [
        ("Is there a cat?", "yes"),
        ("Is there a dog?", "no"),
        ("Is it a cow or a hen?", "hen"),
        ("How many foxes are there?", "0"),
    ]
    rows = [(str(photo), *pair) for photo in (1, 2, 3) for pair in texts]
    rows += [
        (str(photo), *pair) for photo in (4, 5, 6) for pair in [("Two cats, a dog, a cow, foxes.", None), texts[2]]
    ]
    words = PhotoWords(corpus_of(*rows), processor.tokenizer)
    labels = words.labels([0, 3], np.random.default_rng(0))
    names = processor.tokenizer.batch_decode(labels["token_ids"], skip_special_tokens=True)
    present = dict(zip(names, labels["present"].T.tolist(), strict=True))
    assert [present[word] for word in ("cat", "dog", "cow", "hen", "foxes", "is")] == [
        [1, 1], [0, 1], [0, 1], [1, 0], [0, 1], [-1, -1],
    ]  # fmt: skip


def test_a_new_head_gets_its_answers_vectors(trained):
    old = CapsVLForQuestionAnswering.from_pretrained(trained)
    new = CapsVLForQuestionAnswering.from_pretrained(
        trained, id2label={0: "dog", 1: "red"}, ignore_mismatched_sizes=True
    )
    torch.testing.assert_close(new.answer_evidence.vectors[1], old.answer_evidence.vectors[old.config.label2id["red"]])


def test_prominence_prefers_the_middle_and_what_is_unlike_the_border():
    grid, background, thing = torch.Size([12, 16]), torch.tensor([1.0, -1]), torch.tensor([-1.0, 1])
    cells = background.repeat(2, *grid, 1)
    cells[1, 4:8, 2:6] = thing
    plain, with_thing = prominence(cells.flatten(1, 2), grid).unflatten(-1, grid)
    assert plain[6, 8] > plain[6, 3] > plain[0, 0] > 0
    assert with_thing[6, 3] > 2 * with_thing[6, 12]
