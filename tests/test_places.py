import shutil

import pytest
import torch
from conftest import read_json, run_example, write_json
from hypothesis import given
from hypothesis import strategies as st
from transformers import AutoTokenizer

import capsvl
from capsvl import CapsVLForQuestionAnswering
from capsvl.place_maps import ELSEWHERE, allowed_cells
from capsvl.places import Phrase, place_tokens

LEFT, RIGHT, UP, DOWN, NONE = [0, -1], [0, 1], [-1, 0], [1, 0], [0, 0]
PHRASES = [
    ("Who is on the left?", LEFT, None),
    ("who is on the left", LEFT, None),
    ("What is the leftmost animal?", LEFT, None),
    ("What is in the far right corner of the photo?", RIGHT, None),
    ("Is the man on the left wearing a hat?", LEFT, None),
    ("What is to the right of the baseball bat?", RIGHT, "bat"),
    ("What is the man on the left side of the tent wearing?", LEFT, "tent"),
    ("What is above the sink?", UP, "sink"),
    ("What color is the cat under the table?", DOWN, "table"),
    ("What is under the picture?", DOWN, "picture"),
    ("What is the dog under?", UP, "dog"),
    ("What is the woman standing under in this picture?", UP, "woman"),
    ("What is on the left-hand side of the table?", LEFT, "table"),
    ("Does the chair on the right have arms?", RIGHT, None),
    ("The man is to the left of what?", RIGHT, "man"),
    ("What is to the right of the person on the left?", RIGHT, "person"),
    # The place is in question, or the word is no place in the photo.
    *(
        (question, NONE, None)
        for question in (
            "Is the cup on the left?",
            "Is the cup on the left side of the photo?",
            "Is the cup on the left in this picture?",
            "Is the man who wears a hat on the right?",
            "Is the cup to the left of the plate that is red?",
            "Is there a cat under the table?",
            "Which side is the cup on, the left or the right?",
            "Where is the sign, above or below the window?",
            "What is left on the plate?",
            "What is in his left hand?",
            "What is in the right hand?",
            "What is wrong with the left lung?",
            "What color is the front left tire?",
            "Is that the right time?",
            "Is the dog on the left bigger than the one on the right?",
            "What color is the cat's underbelly?",
            "What is under it?",
            "Is the clock on the left-hand side?",
            "Is the clock on the left here?",
            "Is the clock on the left!",
            "Is the clock the leftmost object?",
            "Is there a dog on the left near the tree?",
            "In this photo, is the man who wears a hat on the right?",
            "Where is the clock, on the left or in the middle?",
            "Which is bigger, the owl on the left or the clock?",
            "What animal is in the picture above?",
            "In the image below, what color is the car?",
            "What is in the above image?",
            "What color is the sky above?",
            "What is not on the left?",
            "Which animal isn't under the table?",
            "Which animal is facing to the left?",
            "Who is throwing to the left-handed batter?",
            "What is this?",
        )
    ),
]


@pytest.fixture(scope="module")
def tokenizer():
    return AutoTokenizer.from_pretrained(capsvl.STARTER_CHECKPOINT)


@pytest.fixture(scope="module")
def starter():
    return CapsVLForQuestionAnswering.from_pretrained(capsvl.STARTER_CHECKPOINT).eval().requires_grad_(False)


def phrase_of(starter, tokenizer, question):
    text = tokenizer([question], padding="max_length", max_length=20, return_tensors="pt")
    ids, mask, evidence = text.input_ids, text.attention_mask, starter.capsvl.evidence
    return evidence.phrase(ids, mask, evidence.words(evidence.word_vectors(ids, mask)[0]), starter.config.place_tokens)


@pytest.mark.parametrize(("question", "direction", "anchor"), PHRASES)
def test_a_phrase_is_read(starter, tokenizer, question, direction, anchor):
    phrase = phrase_of(starter, tokenizer, question)
    assert phrase.direction[0].tolist() == direction
    if direction != NONE:
        assert (tokenizer(question).tokens()[phrase.anchor] if phrase.has_anchor else None) == anchor
        assert bool(phrase.narrows.all()) == (anchor is None)


@pytest.mark.parametrize(
    ("question", "touches"),
    [
        ("Who is holding the bat?", True),
        ("Which animal wears a hat?", True),
        ("What is the man holding?", False),
        ("What is the woman holding in her hand?", False),
        ("Who is not wearing a hat?", False),
        ("Is the man holding a bat?", False),
    ],
)
def test_an_answer_that_touches_a_thing(starter, tokenizer, question, touches):
    assert phrase_of(starter, tokenizer, question).touches.item() == touches


def test_the_starter_lists_todays_words(starter, tokenizer):
    assert starter.config.place_tokens == place_tokens(tokenizer.get_vocab())


@given(st.integers(0, 2**32), st.integers(1, 9), st.integers(1, 9), st.booleans(), st.booleans())
def test_allowed_cells_mirror_with_the_photo(seed, rows, columns, has_anchor, is_far):
    anchor = torch.rand(rows, columns, generator=torch.Generator().manual_seed(seed)) ** 4

    def allowed(direction, grid):
        phrase = Phrase(torch.tensor([direction]), torch.tensor([is_far]), torch.tensor([has_anchor]), *[None] * 4)
        return allowed_cells(phrase, grid.reshape(1, -1) / grid.max(), grid.shape).view(grid.shape)

    left = allowed(LEFT, anchor)
    assert left.min() >= ELSEWHERE and left.max() == pytest.approx(1)
    torch.testing.assert_close(allowed(RIGHT, anchor.flip(1)), left.flip(1))
    torch.testing.assert_close(allowed(UP, anchor.flip(0)), allowed(DOWN, anchor).flip(0))
    assert (allowed(NONE, anchor) == 1).all()


def scene(starter, tokenizer, **things):
    """Features that each word's evidence finds in its blocks of 4 x 4 cells, given by their top left corners."""
    evidence, features = starter.capsvl.evidence, torch.randn(20, 20, 384, generator=torch.Generator().manual_seed(0))
    for word, corners in things.items():
        ids = tokenizer([word], add_special_tokens=False, return_tensors="pt").input_ids
        looks = evidence.words(evidence.last_word_vectors(ids)).queries @ evidence.keys.weight
        for row, column in corners:
            features[row : row + 4, column : column + 4] += 2 * looks[0] / looks.std()
    return features.permute(2, 0, 1)[None]


@pytest.mark.parametrize(
    ("question", "corner"),
    [
        ("What color is the dog on the left?", (8, 1)),
        ("What color is the dog on the right?", (8, 15)),
        ("What color is the dog to the left of the chair?", (8, 1)),
        ("Which animal is to the right of the chair?", (8, 15)),
        ("Which animal is on the left?", (8, 1)),
    ],
)
def test_the_map_and_the_words_map_are_on_the_one_meant(starter, tokenizer, question, corner):
    features = scene(starter, tokenizer, dog=[(8, 1), (8, 15)], chair=[(8, 8)])
    text = tokenizer([question], return_tensors="pt")
    output = starter(text.input_ids, features, output_grounding=True)
    tokens = text.tokens()
    for grid in [output.grounding[0], *(output.word_grounding[0, i] for i, t in enumerate(tokens) if t == "dog")]:
        row, column = divmod(int(grid.argmax()), 20)
        assert 0 <= row - corner[0] < 4 and 0 <= column - corner[1] < 4
        assert grid[8:12, 16 - corner[1] : 20 - corner[1]].max() < 0.5  # the other dog gets no box


@pytest.mark.parametrize(
    ("question", "corner"),
    [("What color is the dog on the far right?", (2, 16)), ("What color is the dog above the chair?", (2, 1))],
)
def test_the_one_meant_among_three(starter, tokenizer, question, corner):
    features = scene(starter, tokenizer, dog=[(2, 1), (2, 11), (2, 16)], chair=[(10, 1)])
    grid = starter(tokenizer([question], return_tensors="pt").input_ids, features, output_grounding=True).grounding[0]
    row, column = divmod(int(grid.argmax()), 20)
    assert 0 <= row - corner[0] < 4 and 0 <= column - corner[1] < 4 and grid[2:6, 11:14].max() < 0.5


@pytest.mark.parametrize(("start", "is_skipped"), [("Which appliance is", True), ("Is the stove", False)])
def test_the_text_encoder_skips_a_side_that_is_given(starter, tokenizer, start, is_skipped):
    text, states = tokenizer([f"{start} on the {side}?" for side in ("left", "right")], return_tensors="pt"), []
    with starter.capsvl.text_encoder.register_forward_hook(lambda _, inputs, layers: states.extend(layers[-1][:, 0])):
        starter(text.input_ids, scene(starter, tokenizer))
    assert torch.allclose(*states, atol=1e-5) == is_skipped


@pytest.mark.parametrize("column", [1, 15])
def test_the_peak_is_on_the_one_who_touches_the_thing(starter, tokenizer, column):
    features = scene(starter, tokenizer, man=[(8, 1), (8, 15)], umbrella=[(4, column)])
    text = tokenizer(["Who is holding the umbrella?"], return_tensors="pt")
    row, found = divmod(int(starter(text.input_ids, features, output_grounding=True).grounding.argmax()), 20)
    assert 0 <= found - column < 4 and 4 <= row < 12


def test_the_answer_is_read_from_the_one_meant(starter, tokenizer):
    features = scene(starter, tokenizer, dog=[(8, 1), (8, 15)])
    text = tokenizer([f"What color is the dog on the {side}?" for side in ("left", "right")], return_tensors="pt")
    output = starter(text.input_ids, features, output_grounding=True)
    on_left = output.region_weights[:, 0, :, :10].sum((1, 2))
    assert on_left[0] > 0.95 and on_left[1] < 0.05


def forget_the_words(folder):
    """As release 0.1.0 saved it."""
    config = read_json(folder / "config.json")
    assert config.pop("place_tokens")["left"]
    write_json(folder / "config.json", config)


def test_a_checkpoint_keeps_its_way_of_reading(tmp_path, trained, scenes):
    def words_after(checkpoint, name, *more):
        flags = ["--model_name_or_path", checkpoint, "--data_dir", scenes, "--max_steps", 1, *more]
        run_example("run_gqa", *flags, "--output_dir", tmp_path / name)
        return read_json(tmp_path / name / "config.json")["place_tokens"]

    forget_the_words(shutil.copytree(trained, tmp_path / "old"))
    assert words_after(tmp_path / "old", "from_old") is None
    assert words_after(trained, "off", "--config", "{place_tokens: {}}") == {}


def test_a_run_begun_without_the_words_resumes_without_them(tmp_path, scenes, tiny_flags):
    flags = [*tiny_flags, "--data_dir", scenes, "--output_dir", tmp_path, "--max_steps", 2, "--save_steps", 1]
    run_example("run_gqa", *flags)
    (tmp_path / "results.json").unlink()
    shutil.rmtree(tmp_path / "checkpoint-2")
    forget_the_words(tmp_path / "checkpoint-1")
    run_example("run_gqa", *flags)
    assert read_json(tmp_path / "config.json")["place_tokens"] is None
