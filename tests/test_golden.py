"""The original scorers' outputs, where they are at hand."""

import numpy as np
import pytest
from conftest import read_json, write_json

from capsvl.data import gqa
from capsvl.data.schema import Source
from capsvl.metrics import detect_boxes, gqa_grounding, normalize_answer, score_gqa, score_grounding, vqa_accuracy
from capsvl.metrics.maps import centre_map, locate
from capsvl.metrics.matching import Tally


def test_grounding_cases(shared):
    for case in read_json(shared / "golden/grounding.json")["cases"]:
        assert detect_boxes(case["map"], case["width"], case["height"]) == case["detections"]
        tally = Tally(strict=False)
        tally.add(locate(np.array(case["map"], dtype=float), case["width"], case["height"]), case["boxes"])
        expected = [case[rule][count] for rule in ("overlap", "iou") for count in ("tp", "fp", "fn")]
        assert tally.counts()[0, 2:].tolist() == expected


def test_grounding_totals_through_evaluate(shared):
    import evaluate

    import capsvl

    golden = read_json(shared / "golden/grounding.json")
    result = evaluate.load(capsvl.METRIC_PATH).compute(
        predictions=[case["map"] for case in golden["cases"]], references=golden["cases"], protocol="published"
    )
    for rule in ("overlap", "iou"):
        for name in ("precision", "recall", "f1"):
            assert result[f"{rule}_{name}"] == pytest.approx(golden["totals"][0][rule][name], abs=1e-12)


def test_gqa(shared, tmp_path):
    golden = read_json(shared / "golden/gqa.json")
    write_json(tmp_path / "val_sceneGraphs.json", golden["scenes"])
    write_json(tmp_path / "val_choices.json", golden["choices"])
    references = gqa.references(Source("gqa", write_json(tmp_path / "questions.json", golden["questions"]), "val"))
    result = score_gqa(references, {p["questionId"]: p["prediction"] for p in golden["predictions"]})
    expected = golden["expected"]

    for name in ("accuracy", "binary", "open", "consistency", "validity", "plausibility"):
        assert 100 * result[name] == pytest.approx(expected[name], abs=1e-9)
    assert result["distribution"] == pytest.approx(expected["distribution"], abs=1e-9)
    assert result["consistency_questions"] == 78
    for table in ("structural_type", "semantic_type", "length", "steps"):
        theirs = expected["accuracyPer" + table.title().replace("_", "")]
        assert result[f"by_{table}"].keys() == theirs.keys()
        for key, row in result[f"by_{table}"].items():
            assert (100 * row["accuracy"], row["count"]) == pytest.approx(
                (theirs[key]["accuracy"], theirs[key]["count"])
            )
    for item in golden["attentions"]:
        r = references[item["questionId"]]
        score = gqa_grounding(np.array(item["attention"]).T, r.regions, r.width, r.height)
        assert score == pytest.approx(golden["grounding_per_question"][r.id], abs=1e-9)


def test_vqa(shared):
    golden = read_json(shared / "golden/vqa.json")
    for text, expected in golden["normalisation"]:
        assert normalize_answer(text) == expected
    for case in golden["cases"]:
        assert vqa_accuracy(case["prediction"], case["answers"]) == pytest.approx(case["accuracy"], abs=1e-9)


@pytest.mark.parametrize(
    ("data", "objects", "counts", "questions", "expected"),
    [
        ("coco", "boxes", [1], 2040, (35.5, 15.2, 12.1)),
        ("coco", "boxes", [2, 3, 4], 424, (41.0, 6.4, 3.7)),
        ("gqa", "answer_boxes", range(1, 99), 252, (41.7, 21.0, 15.1)),
    ],
)
def test_rows_without_a_model_on_real_boxes(shared, data, objects, counts, questions, expected):
    found = gqa.references(Source("gqa", shared / "data" / data / "val_balanced_questions.json", "val")).values()
    cases = [{"width": r.width, "height": r.height, "boxes": getattr(r, objects)} for r in found]
    cases = [case for case in cases if len(case["boxes"]) in counts]
    centre, constant = (score_grounding([grid] * len(cases), cases) for grid in (centre_map(), [[1]]))
    assert len(cases) == questions
    assert 100 * np.array([centre["pointing"], centre["iou_f1"], constant["iou_f1"]]) == pytest.approx(
        expected, abs=0.051
    )
