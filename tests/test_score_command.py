import json
import shutil

import numpy as np
import pytest
from conftest import read_json, write_json, write_lines
from PIL import Image

from capsvl.cli import main
from capsvl.metrics import Reference, score_gqa, vqa_accuracy


@pytest.fixture
def perfect(scenes):
    """True answers, with maps that fill the true boxes."""
    graphs, lines = read_json(scenes / "val_sceneGraphs.json"), []
    for name, record in read_json(scenes / "val_balanced_questions.json").items():
        grid = np.zeros((18, 24))
        for pointer in (record["annotations"]["question"] | record["annotations"]["answer"]).values():
            x, y, w, h = (round(graphs[record["imageId"]]["objects"][pointer][key] / 10) for key in "xywh")
            grid[y : y + h, x : x + w] = 1
        lines.append({"id": name, "answer": record["answer"], "map": grid.tolist()})
    return lines


def score(folder, data, lines, *flags):
    path = write_lines(folder / "p.jsonl", lines)
    main(["score", str(path), "--data_dir", str(data), "--output", str(folder / "s.json"), *map(str, flags)])
    return read_json(folder / "s.json")


def test_perfect_predictions(tmp_path, scenes, perfect, capsys):
    scores = score(tmp_path, scenes, perfect[::-1], "--submission", tmp_path / "submit.json")
    grounding = scores["grounding"]
    assert (
        scores["answers"]["accuracy"] == grounding["pointing"] == grounding["iou_f1"] == grounding["swap_margin"] == 1
    )
    assert grounding["centre"]["iou_f1"] == 0 and grounding["questions_skipped"] == 6
    assert scores["answers"]["validity"] is None and "unavailable" in capsys.readouterr().out
    assert read_json(tmp_path / "submit.json")[-1] == {
        "questionId": perfect[0]["id"],
        "prediction": perfect[0]["answer"],
    }


def test_answers_that_miss_only_in_form_are_pointed_out(tmp_path, scenes, perfect, capsys):
    answers = score(tmp_path, scenes, [line | {"answer": f"{line['answer'].title()}."} for line in perfect])["answers"]
    assert (answers["accuracy"], answers["wrong_only_in_form"]) == (0, 1) and "only in case" in capsys.readouterr().out


def test_either_part_can_be_scored_alone(tmp_path, scenes, perfect):
    maps = score(tmp_path, scenes, [line | {"answer": None} for line in perfect])
    answers = score(
        tmp_path, scenes, [{"questionId": p["id"], "prediction": "yes", "answer": p["answer"]} for p in perfect]
    )
    assert (maps["answers"]["accuracy"], maps["grounding"]["pointing"]) == (None, 1)
    assert (answers["answers"]["binary"], answers["answers"]["open"], answers["grounding"]["pointing"]) == (
        0.5,
        0,
        None,
    )


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda p: p[1:], "no prediction for the id '00003100'"),
        (lambda p: [*p, p[0]], "'00003100' is repeated"),
        (lambda p: [p[0] | {"id": 3100}, *p[1:]], "is it '00003100' with other leading zeros"),
        (lambda p: [p[0] | {"map": [[-1]]}, *p[1:]], "'00003100': the map holds negative"),
        (lambda p: [p[1], p[0] | {"map": None}, *p[2:]], "'00003100' has 'answer', where earlier"),
        (lambda p: [{"id": p[0]["id"], "error": "no photo"}, *p[1:]], "'00003100' has neither.*no photo"),
    ],
)
def test_nothing_is_silently_dropped(tmp_path, scenes, perfect, spoil, message):
    with pytest.raises(SystemExit, match=f"p.jsonl: .*{message}"):
        score(tmp_path, scenes, spoil(perfect))


def test_the_report_is_self_contained_and_keeps_text_as_text(tmp_path, scenes, perfect):
    data = shutil.copytree(scenes, tmp_path / "<script>data")
    questions = read_json(data / "val_balanced_questions.json")
    write_json(
        data / "val_balanced_questions.json", {i: q | {"question": r"<script> $\bad$"} for i, q in questions.items()}
    )
    score(tmp_path, data, [line | {"map": [line["map"]] * 2} for line in perfect], "--report", tmp_path / "r.html")
    page = (tmp_path / "r.html").read_text()
    assert page.count('src="data:') == page.count("src=") == 5
    assert "<script" not in page and "&lt;script&gt;data" in page


def test_the_report_shows_a_checkpoints_capsules(tmp_path, scenes, trained):
    main(["score", str(trained / "predictions.jsonl"), "--data_dir", str(scenes), "--report", str(tmp_path / "r.html")])
    assert (tmp_path / "r.html").read_text().count("<div>Capsule ") == read_json(trained / "config.json")[
        "num_capsules"
    ]
    assert read_json(tmp_path / "r.json")["answers"]["accuracy"] == read_json(trained / "results.json")["accuracy"]


def test_an_input_is_never_overwritten(tmp_path, scenes, perfect):
    path = write_json(tmp_path / "blip.json", perfect)
    with pytest.raises(SystemExit, match="would replace an input"):
        main(["score", str(path), "--data_dir", str(scenes), "--report", str(tmp_path / "blip.html")])
    assert json.loads(path.read_text()) == perfect
    write_json(tmp_path / "results.json", {"accuracy": 1})
    with pytest.raises(SystemExit, match="holds something else"):
        main(["score", str(path), "--data_dir", str(scenes), "--report", str(tmp_path / "results.html")])


def test_vqa_with_masks(tmp_path, scenes):
    annotations = read_json(scenes / "v2_mscoco_val2014_annotations.json")["annotations"]
    mask, grid = np.zeros((2, 14, 14), dtype=np.uint8)
    mask[3, 4], grid[0, 0] = 255, 1
    (tmp_path / "masks").mkdir()
    Image.fromarray(mask).save(tmp_path / "masks" / f"{annotations[0]['question_id']}.png")
    lines = [{"id": a["question_id"], "answer": "yes", "map": grid.tolist()} for a in annotations]
    scores = score(tmp_path, scenes, lines, "--vqa_x_dir", tmp_path / "masks", "--submission", tmp_path / "submit.json")
    assert scores["grounding"]["emd"] == pytest.approx(5)
    assert {kind: row["accuracy"] for kind, row in scores["answers"]["by_answer_type"].items()} == {
        "other": 0,
        "yes/no": 0.5,
    }
    assert read_json(tmp_path / "submit.json")[0] == {"question_id": annotations[0]["question_id"], "answer": "yes"}


def test_gqa_scores_by_hand():
    references = [
        Reference("a", answer="cat", structural="query", entailed=("a", "b", "c", "absent"), plausible=["cat"]),
        Reference("b", answer="yes", structural="verify", balanced=False),
        Reference("c", answer="dog", structural="query", plausible=["dog", "cow"], group="animal"),
        Reference("d", answer="no", structural="verify", plausible=["yes", "no"]),
    ]
    scores = score_gqa({r.id: r for r in references}, {"a": "cat", "b": "yes", "c": "cow", "d": "No"})
    assert (scores["open"], scores["binary"], scores["consistency"], scores["entailed_questions"]) == (0.5, 0, 0.5, 2)
    assert (scores["plausibility"], scores["plausibility_when_wrong"], scores["validity"]) == (2 / 3, 0.5, None)
    assert scores["distribution"] == 0.01


def test_vqa_accuracy_by_hand():
    scores = [vqa_accuracy("Two.", ["2"] * n + ["3"] * (10 - n)) for n in range(5)]
    assert scores == pytest.approx([0, 0.3, 0.6, 0.9, 1])
    assert vqa_accuracy("Yes", ["yes"] * 10) == 0
