import numpy as np
import pytest
from datasets import Dataset
from hypothesis import given
from hypothesis import strategies as st

from capsvl import CapsVLConfig
from capsvl.data.loading import FEATURES
from capsvl.data.schema import make_row
from capsvl.metrics import Reference
from capsvl.training.answers import build_prior, commonest_answers, prior_answers
from capsvl.training.batches import PhotoGroupedSampler, PretrainingBatches
from capsvl.training.corpus import Corpus


def corpus_of(*rows, coco_ids=None):
    rows = [make_row(i, photo, text, answer and {answer: 1}, str) for i, (photo, text, answer) in enumerate(rows)]
    return Corpus.of(Dataset.from_list(rows, FEATURES), coco_ids)


@given(st.lists(st.integers(0, 9), min_size=1, max_size=99), st.integers(1, 9), st.integers(1, 9), st.integers(0, 3))
def test_an_epoch_has_every_row_and_fills_its_last_step(image_of, group_size, step_size, epoch):
    sampler = PhotoGroupedSampler(np.array(image_of), group_size, step_size, seed=0)
    sampler.epoch, count = epoch, len(image_of)
    order = list(sampler)
    assert len(order) == len(sampler) < count + step_size and len(order) % step_size == 0
    assert sorted(index % count for index in order[:count]) == list(range(count))
    assert [index // count for index in order] == [(epoch * len(order) + i) // step_size for i in range(len(order))]


def test_batches_share_photos_and_are_still_shuffled():
    image_of = np.repeat(np.arange(400), 16)
    sampler, epochs = PhotoGroupedSampler(image_of, 4, 32, seed=0), []
    for sampler.epoch in range(2):
        epochs.append(np.array(list(sampler)) % len(image_of))
    assert {len(set(batch)) for batch in image_of[epochs[0]].reshape(-1, 32)} <= {6, 7, 8}
    assert abs(np.corrcoef(epochs[0], np.arange(len(image_of)))[0, 1]) < 0.1
    first, second = ({frozenset(group) for group in epoch.reshape(-1, 4)} for epoch in epochs)
    assert len(first & second) < 20


def test_pretraining_batches(processor):
    # Photo 7 of Visual Genome and photo 1 of COCO are one photo, so neither's text mismatches the other.
    texts = {"7": "red " * 20, "000000000001": "green " * 20, "8": "blue " * 20}
    corpus = corpus_of(*((photo, text, "yes") for photo, text in texts.items()), coco_ids={"vg:7": "coco:1"})
    config = CapsVLConfig(
        vocab_size=len(processor.tokenizer), id2label={0: "yes", 1: "no"}, label2id={"yes": 0, "no": 1}
    )
    batches = PretrainingBatches(corpus, np.zeros((3, 1, 1, 2)), processor, config)
    batch = batches.__getitems__(range(3000))
    ids, labels, matched = (batch[name].numpy() for name in ("input_ids", "word_labels", "matching_labels"))
    chosen = labels != -100
    original = np.where(chosen, labels, ids)[:, 1]

    assert (
        matched.mean() == pytest.approx(0.5, abs=0.03) and (batch["labels"].numpy() == np.where(matched, 0, -100)).all()
    )
    is_blue, on_blue_photo = original == processor.tokenizer.convert_tokens_to_ids("blue"), np.arange(3000) % 3 == 2
    assert ((is_blue == on_blue_photo) == matched).all()
    assert not chosen[:, [0, -1]].any() and chosen[:, 1:-1].mean() == pytest.approx(0.15, abs=0.01)
    assert (ids[chosen] == processor.tokenizer.mask_token_id).mean() == pytest.approx(0.8, abs=0.02)
    assert (ids[chosen] == labels[chosen]).mean() == pytest.approx(0.1, abs=0.02)
    assert (batches[17]["input_ids"].numpy() == ids[17]).all()


def test_the_prior_backs_off_to_three_words_and_then_to_everything():
    answers = {"What color is it?": ["red"], "What color is the sky?": ["blue"] * 2, "Is it?": ["no"] * 3}
    corpus = corpus_of(*(("1", text, a) for text in answers for a in answers[text]), ("1", "a caption", None))
    asked = {q: Reference(q, question=q) for q in ("what color is it", "What color is that?", "Why?")}
    assert list(prior_answers(build_prior(corpus), asked).values()) == ["red", "blue", "no"]
    assert commonest_answers(corpus, 2) == ["no", "blue"]
