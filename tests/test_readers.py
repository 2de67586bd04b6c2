import json

import datasets
import numpy as np
import pytest
from conftest import write_json
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from capsvl.data import gqa, human_maps
from capsvl.data.loading import FEATURES, load_source, read
from capsvl.data.photo_ids import photo_id
from capsvl.data.schema import Source
from capsvl.data.sources import discover, read_references
from capsvl.errors import InputError

QUESTION = {"imageId": "7", "question": "What is it?", "answer": "cat"}
QA = {"qa_id": 3, "image_id": 7, "question": "What is it?", "answer": "A cat."}
FILES = {
    "gqa": {"03": QUESTION},
    "coco_captions": {
        "images": [{"id": 9, "file_name": "COCO_train2014_000000000009.jpg"}],
        "annotations": [{"id": 3, "image_id": 9, "caption": "A cat.\n"}],
    },
    "vg_regions": [{"regions": [{"region_id": 3, "image_id": 7, "phrase": p, "x": 1} for p in ("A cat.", "")]}],
    "vg_questions": [{"qas": [QA]}, {"qas": []}],
    "visual7w": {"images": [{"image_id": 7, "split": split, "qa_pairs": [QA]} for split in ("train", "test")]},
    "lxmert": [{"question_id": 3, "img_id": "7", "sent": "What is it?", "label": {"cat": 1}}],
}


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "images/part").mkdir(parents=True)
    for name in ("7.JPG", "part/COCO_train2014_000000000009.jpg"):
        Image.new("RGB", (4, 4)).save(tmp_path / "images" / name)
    return tmp_path


@pytest.mark.parametrize("format", FILES)
def test_every_format_gives_the_one_schema(folder, format):
    table = read(format, write_json(folder / "file.json", FILES[format]))
    (row,) = table
    is_caption = format in ("coco_captions", "vg_regions")
    assert table.features == FEATURES and row["is_question"] != is_caption and Image.open(row["image"]).size == (4, 4)
    assert (row["id"], row["photo"]) == ("03" if format == "gqa" else "3", "coco:9" if "coco" in format else "vg:7")
    assert (row["text"], row["answers"]) == (("A cat.", []) if is_caption else ("What is it?", ["cat"]))


@pytest.mark.parametrize("version", ["", "v2_"])
def test_vqa_has_soft_scores(folder, version):
    answers = [{"answer": answer} for answer in ["dog"] + ["cat"] * 7 + ["pet"] * 2]
    question = {"question_id": 90, "image_id": 9, "question": "What?"}
    write_json(folder / f"{version}OpenEnded_mscoco_val2014_questions.json", {"questions": [question]})
    (source,) = discover(folder)
    with pytest.raises(InputError, match="needs its annotations"):
        load_source(source)
    write_json(folder / f"{version}mscoco_val2014_annotations.json", {"annotations": [question | {"answers": answers}]})
    (row,) = load_source(source)
    assert (row["answers"], row["scores"]) == (["cat", "pet", "dog"], pytest.approx([1, 0.6, 0.3]))


def test_gqa_shards_and_lxmerts_pretraining_layout(folder):
    for shard in range(2):
        write_json(folder / f"train_all_questions/train_all_questions_{shard}.json", {f"0{shard}": QUESTION})
    (source,) = discover(folder)
    assert source.split == "train_all" and load_source(source)["id"] == ["00", "01"]
    record = {"img_id": "7", "sentf": {"vg": ["a cat"], "gqa": ["What?"]}, "labelf": {"gqa": [{"cat": 1.0}]}}
    assert read("lxmert", write_json(folder / "vgnococo.json", [record]))["answers"] == [[], ["cat"]]


def test_a_datasets_data_set_with_an_image_column(tmp_path):
    photos = [Image.new("RGB", (4, 4), colour) for colour in ("red", "red", "blue")]
    columns = {"picture": photos, "question": ["a?", "b?", "c?"], "answer": ["1", "no", "None"]}
    datasets.Dataset.from_dict(columns).save_to_disk(tmp_path / "set")
    table = read("datasets", tmp_path / "set", columns={"image": "picture"})
    assert table["answers"] == [["1"], ["no"], ["None"]] and table["photo"][0] == table["photo"][1] != table["photo"][2]
    assert Image.open(table["image"][2]).getpixel((0, 0)) == (0, 0, 255)
    with pytest.raises(InputError, match="needs 'image'"):
        read("datasets", tmp_path / "set")


def test_a_changed_file_is_read_again(folder):
    for answer in ("cat", "dog"):
        assert read("gqa", write_json(folder / "q.json", {"1": QUESTION | {"answer": answer}}))["answers"] == [[answer]]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (json.dumps({"05": QUESTION | {"imageId": "8"}}), "question '05': the photo 8 is not in"),
        (json.dumps({"05": {"imageId": "7", "answer": "cat"}}), "question '05': 'question' is missing"),
        (json.dumps({"05": {"imageId": "7", "question": "What?"}}), "question '05': 'answer' is missing"),
        (json.dumps({"05": QUESTION | {"question": " "}}), "question '05': 'question' is ' '"),
        (json.dumps({"05": "text"}), "question '05'"),
        (json.dumps({"05": QUESTION})[:-9], "not valid JSON"),
        (json.dumps([QUESTION]), "has no records"),
    ],
)
def test_a_bad_record_is_named_with_its_file(folder, content, message):
    (folder / "q.json").write_text(content)
    with pytest.raises(InputError, match=rf"q\.json.*{message}"):
        read("gqa", folder / "q.json")


text = st.text(st.characters(codec="utf-8"), min_size=1).map(str.strip).filter(bool)


@given(
    st.dictionaries(st.from_regex(r"[0-9]{1,9}", fullmatch=True), st.tuples(text, text), min_size=1),
    st.sampled_from(["utf-8", "utf-8-sig"]),
    st.booleans(),
)
def test_ids_and_text_survive_however_the_json_was_written(tmp_path_factory, records, encoding, escaped):
    path = tmp_path_factory.getbasetemp() / "property.json"
    content = {name: QUESTION | {"question": q, "answer": a} for name, (q, a) in records.items()}
    path.write_text(json.dumps(content, ensure_ascii=escaped, indent=1), encoding=encoding, newline="\r\n")
    assert {row["id"]: (row["text"], *row["answers"]) for row in gqa.rows(Source("gqa", path), str)} == records


def test_two_photos_with_one_name_are_not_confused(folder):
    Image.new("RGB", (5, 5)).save(folder / "images/part/7.jpg")
    with pytest.raises(InputError, match="the photo 7 could be"):
        read("gqa", write_json(folder / "q.json", FILES["gqa"]))


def test_one_photo_has_one_id():
    assert {photo_id(n) for n in ("COCO_val2014_000000000042", "000000000042.jpg")} == {"coco:42"}
    assert {photo_id(n) for n in ("42", "v7w_42.jpg")} == {"vg:42"} and photo_id("042") == "name:042"


def test_human_maps_are_grouped_by_question(tmp_path):
    for name, grey in (("12_1", 10), ("12_2", 20), ("130_1", 0)):
        Image.new("L", (60, 40), grey).save(tmp_path / f"{name}.png")
    assert {name: [grid.mean() for grid in grids] for name, grids in human_maps.read_vqa_hat(tmp_path).items()} == {
        "12": [10, 20],
        "130": [0],
    }
    with pytest.raises(InputError, match="empty for the question '130'"):
        human_maps.read_vqa_x(tmp_path)
    with pytest.raises(InputError, match="'12', '130', which are not among"):
        human_maps.attach({}, tmp_path, None)


def test_real_files(shared):
    data = shared / "data"
    counts = {source.file.name: len(load_source(source, str)) for source in discover(data / "coco")}
    assert counts["captions_train2014.json"] == 12586 and counts["lxmert_okvqa_train.json"] == 535
    assert counts["v2_OpenEnded_mscoco_train2014_questions.json"] == 3586
    for format, name in (("vg_questions", "vg_question_answers"), ("vg_regions", "vg_region_graphs")):
        assert load_source(Source(format, data / f"samples/{name}.json"), str)[0]["photo"].startswith("vg:")
    assert len(read_references(Source("gqa", data / "gqa/testdev_balanced_questions.json", "testdev"))) == 5020
    scenes = gqa.read_scenes(data / "gqa/val_sceneGraphs.json") | gqa.read_scenes(data / "gqa/dev_sceneGraphs.json")
    records = json.loads((data / "samples/gqa_val_full_records.json").read_text())
    assert any(gqa.make_reference(name, record, scenes).answer_boxes for name, record in records.items())
    assert all(np.ptp(grids[0]) > 0 for grids in human_maps.read_vqa_hat(data / "samples/air_fixations").values())
