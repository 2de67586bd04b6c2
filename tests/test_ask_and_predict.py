import csv
import json
import shutil

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from conftest import read_json, read_lines, write_json, write_lines
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from capsvl import CapsVLImageProcessor, streaming
from capsvl.cli import main
from capsvl.data.tables import Table
from capsvl.errors import InputError
from capsvl.metrics import detect_boxes
from capsvl.predictor import Predictor

ROWS = [
    {"id": "007", "image": "a.jpg", "question": "What color is the square, then?"},
    {"id": "NA", "image": "b.jpg", "question": "Is there a cross?"},
    {"id": "3", "image": "a.jpg", "question": "Which shape is red?"},
]
CSV = """id,image,question
007,a.jpg,"What color is the square, then?"
NA,b.jpg,Is there a cross?
3,a.jpg,Which shape is red?
"""
SEMICOLONS = CSV.replace(",", ";").replace("; then", ", then").replace('"', "")
TABLES = {
    "plain.csv": CSV,
    "semicolons.csv": SEMICOLONS,
    "tabs.TSV": SEMICOLONS.replace(";", "\t"),
    "windows.csv": "\ufeff" + CSV.replace("\n", "\r\n"),
    "header.csv": CSV.replace("id,image,question", " ID , Image,QUESTION "),
    "empty_rows.csv": CSV.replace("\n", "\n\n,,\n"),
    "title.csv": "My photos; by question,,\n\n" + CSV,
    "rows.jsonl": "\n\n".join(map(json.dumps, ROWS)),
    "rows.json": json.dumps(ROWS),
    "by_id.json": json.dumps({row["id"]: {"Image": row["image"], "question": row["question"]} for row in ROWS}),
}


@pytest.fixture
def folder(tmp_path, scenes):
    for name, number in (("a.jpg", 1), ("b.jpg", 2)):
        shutil.copy(scenes / f"images/{number:012d}.jpg", tmp_path / name)
    return tmp_path


@pytest.fixture
def predict(trained, folder):
    def predict(table, *flags, output="out.jsonl"):
        status = main(
            ["predict", str(table), "--model", str(trained), "--output", str(folder / output), "--float32", *flags]
        )
        return status, read_lines(folder / output)

    return predict


@pytest.mark.parametrize("name", [*TABLES, "rows.parquet"])
def test_a_table_as_people_save_it(tmp_path, name):
    if name in TABLES:
        (tmp_path / name).write_text(TABLES[name], newline="")
    else:
        pq.write_table(pa.Table.from_pylist(ROWS), tmp_path / name)
    assert [row.cells for row in Table(tmp_path / name)] == ROWS


cell = st.text(st.characters(codec="utf-8", exclude_characters="\0\ufeff"), min_size=1).map(str.strip).filter(bool)


@given(st.lists(st.tuples(cell, cell), min_size=1), st.sampled_from(",;\t"))
def test_any_text_survives_a_csv_file(tmp_path_factory, rows, separator):
    path = tmp_path_factory.getbasetemp() / "property.csv"
    with path.open("w", newline="", encoding="utf-8") as file:
        csv.writer(file, delimiter=separator).writerows([("image", "question"), *rows])
    assert [tuple(row.cells.values()) for row in Table(path)] == rows


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"photo,text\na,b", "no header with the columns"),
        (b"image,question,Question\na,b,c", "two columns named 'question'"),
        (b'image,question\na,"What?\nb,Why?', "line 2.*quotation marks"),
        (CSV.encode("utf-16"), "not UTF-8"),
    ],
)
def test_an_ambiguous_table_is_refused(tmp_path, content, message):
    (tmp_path / "t.csv").write_bytes(content)
    with pytest.raises(InputError, match=message):
        list(Table(tmp_path / "t.csv"))


def test_ask_prints_the_lines_that_predict_writes(folder, trained, predict, capsys):
    status, lines = predict(write_lines(folder / "t.jsonl", ROWS))
    assert status == 0 and [line["id"] for line in lines] == ["007", "NA", "3"]
    assert list(lines[0]) == ["id", "question", "answer", "score", "map", "boxes"]
    assert lines[0]["boxes"] == detect_boxes(lines[0]["map"], 240, 180)
    flags = ["--model", str(trained), "--float32", "--json", "--save", str(folder / "figure.png")]
    main(["ask", str(folder / "b.jpg"), ROWS[1]["question"], r"Is it $\bad$?", *flags])
    asked = json.loads(capsys.readouterr().out.splitlines()[0])
    assert (asked["answer"], asked["boxes"]) == (lines[1]["answer"], lines[1]["boxes"])
    assert Image.open(folder / "figure.png").width == 760


def test_boxes_are_in_the_upright_photo(folder, trained):
    exif, photo = Image.Exif(), Image.open(folder / "a.jpg")
    exif[0x0112] = 6
    photo.transpose(Image.Transpose.ROTATE_90).save(folder / "turned.png", exif=exif)
    predictor = Predictor.load(str(trained))
    assert predictor(folder / "turned.png", ["what?"])[0].record("0") == predictor(photo, ["what?"])[0].record("0")


def test_a_bad_row_costs_that_row_alone(folder, predict, capsys):
    (folder / "broken.jpg").write_text("no photo")
    bad = ["x,broken.jpg,What?", "y,~absent.jpg,What?", "z,a.jpg,", "w,a.jpg,Red, or blue?", "v,a.jpg," + "what " * 600]
    bad.append('u,a.jpg,"Stop" sign?')
    header, *good = CSV.splitlines()
    (folder / "mixed.csv").write_text("\n".join([header, bad[0], good[0], *bad[1:], *good[1:]]))
    (folder / "clean.csv").write_text(CSV)
    (status, lines), (_, expected) = predict(folder / "mixed.csv"), predict(folder / "clean.csv", output="clean.jsonl")
    assert status == 1 and "6 of 9 rows failed" in capsys.readouterr().err
    assert [line for line in lines if "error" not in line] == expected
    errors = [line["error"] for line in lines if "error" in line]
    for error, text in zip(
        errors, ["broken.jpg", "absent.jpg", "'question'", "more cells", "too long", "quotation"], strict=True
    ):
        assert "mixed.csv, line" in error and text in error


def test_a_gqa_file_is_a_table_and_each_photo_is_encoded_once(scenes, predict, monkeypatch):
    sizes, extract = [], CapsVLImageProcessor.extract
    monkeypatch.setattr(CapsVLImageProcessor, "extract", lambda self, x: sizes.append(len(x)) or extract(self, x))
    monkeypatch.setattr(streaming, "QUESTIONS_AT_ONCE", 7)
    _, lines = predict(scenes / "val_balanced_questions.json")
    assert [line["id"] for line in lines] == list(read_json(scenes / "val_balanced_questions.json")) and sum(sizes) == 6


@pytest.mark.parametrize("is_upgraded", [False, True])
def test_predict_carries_on_after_an_interruption_unless_upgraded(folder, predict, monkeypatch, is_upgraded):
    table, asked, answer = write_json(folder / "t.json", ROWS), [], Predictor.from_features
    monkeypatch.setattr(streaming, "QUESTIONS_AT_ONCE", 1)
    _, expected = predict(table, output="whole.jsonl")

    def interrupted(self, features, questions, *rest):
        asked.extend(questions)
        if len(asked) == 3:
            raise KeyboardInterrupt
        return answer(self, features, questions, *rest)

    monkeypatch.setattr(Predictor, "from_features", interrupted)
    with pytest.raises(KeyboardInterrupt):
        predict(table)
    with next(folder.glob("*.partial")).open("a") as file:
        file.write('{"id": "cut sh')
    if is_upgraded:  # one file must not mix two releases' maps
        monkeypatch.setattr("capsvl.commands.predict.__version__", "next")
    assert predict(table) == (0, expected) and len(asked) == (6 if is_upgraded else 4)
    assert len(list(folder.glob("*.partial"))) == is_upgraded


def test_nothing_is_overwritten_silently(folder, predict):
    table = write_lines(folder / "t.jsonl", ROWS)
    (folder / "out.jsonl").write_text("mine")
    with pytest.raises(SystemExit, match="exists"):
        predict(table)
    with pytest.raises(SystemExit, match="would replace the table"):
        predict(table, "--overwrite", output="t.jsonl")
    with pytest.raises(SystemExit, match="would replace the photo"):
        main(["ask", str(folder / "a.jpg"), "What?", "--save", str(folder / "a.jpg")])
    assert predict(table, "--overwrite")[0] == 0
