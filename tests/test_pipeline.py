import datasets
import numpy as np
import pytest
from conftest import read_json, read_lines, run_example
from PIL import Image
from torch.utils.data import Subset
from transformers import pipeline

from capsvl import CapsVLImageProcessor
from capsvl.errors import InputError


@pytest.fixture(scope="module")
def ask(trained):
    return pipeline("grounded-vqa", model=str(trained), float32=True)


@pytest.fixture
def photos(scenes):
    return [str(path) for path in sorted((scenes / "images").iterdir())[:3]]


def test_a_path_an_image_and_an_array_give_one_result(ask, photos):
    image = Image.open(photos[0])
    results = [
        ask(photo, "What COLOR is the square?", top_k=3, words=True) for photo in (photos[0], image, np.asarray(image))
    ]
    assert results[0] == results[1] == results[2]
    result = results[0]
    assert len(result["answers"]) == 3 and result["answers"][0] == {
        "answer": result["answer"],
        "score": result["score"],
    }
    assert [word["word"] for word in result["words"]] == ["What", "COLOR", "is", "the", "square"]
    assert np.shape(result["map"]) == np.shape(result["words"][0]["map"]) == (4, 4) and result["boxes"]


def test_lists_rows_and_data_sets(ask, photos, monkeypatch):
    questions = ["Which shape is red?", "Is there a cross?", "what?"]
    expected = [ask(photo, question)["boxes"] for photo, question in zip(photos, questions, strict=True)]
    table = datasets.Dataset.from_dict({"image": photos, "question": questions})
    for results in (ask(photos, questions), ask(table.to_list()), ask(table.cast_column("image", datasets.Image()))):
        assert [result["boxes"] for result in results] == expected
    frame = table.to_pandas()
    for results in (ask(frame), ask(frame.image, frame.question), ask(Subset(table, range(3)))):
        assert [result["boxes"] for result in results] == expected
    assert len(ask(photos, "what?")) == 3

    sizes, extract = [], CapsVLImageProcessor.extract
    monkeypatch.setattr(CapsVLImageProcessor, "extract", lambda self, x: sizes.append(len(x)) or extract(self, x))
    assert [result["question"] for result in ask(Image.open(photos[0]), questions)] == questions and sizes == [1]


def test_bad_input(ask, photos):
    with pytest.raises(InputError, match="cannot pair 3 photos with 2 questions"):
        ask(photos, ["a?", "b?"])
    with pytest.raises(InputError, match=r"absent\.jpg"):
        ask("absent.jpg", "what?")
    first, second = ask(["absent.jpg", photos[0]], "what?")
    assert "absent.jpg" in first["error"] and second == ask(photos[0], "what?")


def test_fine_tuning_on_a_table(trained, scenes, tmp_path):
    answers = ["None", "NA", "2", "Yes", "yes"]
    rows = [
        f'{photo:03d}{n};{scenes}/images/{photo:012d}.jpg;What is it?;{answer};"[[0, 0, 240, 180]]"'
        for photo in range(1, 21)
        for n, answer in enumerate(answers)
    ]
    (tmp_path / "mine.csv").write_text("\n".join(["My table", "ID;Image;Question;Answer;Boxes", *rows]))
    out = tmp_path / "out"
    run_example(
        "run_vqa",
        "--train_file",
        tmp_path / "mine.csv",
        "--model_name_or_path",
        trained,
        "--output_dir",
        out,
        "--max_steps",
        2,
    )
    before, after = (list(read_json(folder / "config.json")["id2label"].values()) for folder in (trained, out))
    assert set(after) == {*before, "none", "na", "2"}
    ids = [line["id"] for line in read_lines(out / "predictions.jsonl")]
    assert len(ids) == 10 and len({name[:3] for name in ids}) == 2 and ids[0].startswith("0")
    results = read_json(out / "results.json")
    assert (results["prior_accuracy"], results["pointing"]) == (0.4, 1)
