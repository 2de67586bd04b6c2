import subprocess
import sys

import evaluate
import numpy as np
import pytest
from conftest import ROOT, load_script
from hypothesis import given
from hypothesis import strategies as st

import capsvl
from capsvl.errors import InputError
from capsvl.metrics import detect_boxes, earth_movers_distance, rank_correlation, score_grounding
from capsvl.metrics.maps import locate, region_boxes

plain = load_script("benchmarks/plain_grounding.py")
SCORES = ["pointing", *(f"{r}_{s}" for r in ("overlap", "iou") for s in ("precision", "recall", "f1"))]


def spot(*cells, side=7):
    grid = np.zeros((side, side))
    for cell in cells:
        grid[cell] = 1
    return grid


def photo(*boxes, **more):
    return {"width": 70, "height": 70, "boxes": list(boxes), **more}


@st.composite
def cases(draw):
    rng = np.random.default_rng(draw(st.integers(0, 2**32)))
    width, height = draw(st.integers(1, 90)), draw(st.integers(1, 90))
    grid = rng.random((draw(st.integers(1, 9)), draw(st.integers(1, 9)))) ** draw(st.sampled_from([1, 4, 20]))
    corners = np.sort(rng.integers(-5, [width + 5, height + 5], (draw(st.integers(1, 4)), 2, 2)), axis=1)
    return grid, {"width": width, "height": height, "boxes": corners.reshape(-1, 4).tolist()}


@given(cases())
def test_boxes_and_peak_follow_the_plain_definition(case):
    size = case[1]["width"], case[1]["height"]
    assert tuple(locate(case[0], *size)) == plain.boxes_and_point(case[0], *size)


@given(st.integers(0, 2**32), st.floats(0.1, 0.9))
def test_regions_match_pixel_labelling(seed, density):
    mask = np.random.default_rng(seed).random((13, 17)) < density
    labels, _ = plain.ndimage.label(mask, np.ones((3, 3)))
    assert region_boxes(mask) == [[x.start, y.start, x.stop, y.stop] for y, x in plain.ndimage.find_objects(labels)]


@given(st.lists(cases(), min_size=1, max_size=6), st.randoms())
def test_strict_scores_are_plain_fractions_whatever_the_order_or_scale(items, random):
    scores = score_grounding(*zip(*items, strict=True))
    assert {name: scores[name] for name in SCORES} == pytest.approx(plain.strict_scores(*zip(*items, strict=True)))
    assert all(0 <= scores[name] <= 1 for name in SCORES)
    shuffled = [(4 * grid, r | {"boxes": r["boxes"][::-1]}) for grid, r in random.sample(items, len(items))]
    assert score_grounding(*zip(*shuffled, strict=True)) == scores


def test_worked_detections():
    assert detect_boxes(spot((3, 3)), 640, 480) == [[270, 203, 370, 277]]
    assert detect_boxes(np.full((7, 7), 0.2), 640, 480) == [[0, 0, 640, 480]]
    assert detect_boxes(np.zeros((7, 7)), 640, 480) == []


def test_protocols_differ_in_matching_and_in_boxless_questions():
    maps, references = [np.ones((7, 7)), spot((1, 1))], [photo([0, 0, 9, 9], [20, 20, 30, 30]), photo()]
    strict, published = (score_grounding(maps, references, protocol) for protocol in ("strict", "published"))
    assert (strict["overlap_precision"], strict["overlap_recall"], strict["questions_skipped"]) == (1, 0.5, 1)
    assert (published["overlap_precision"], published["overlap_recall"]) == pytest.approx((2 / 3, 1))


def test_published_pointing_is_the_mean_of_the_heads_peaks():
    heads, middle = [[spot((3, 0)), 0.9 * spot((3, 6))]], [photo([30, 30, 40, 40])]
    assert score_grounding(heads, middle, "published")["pointing"] == 1
    assert score_grounding(heads, middle, "strict")["pointing"] == 0


def test_details():
    left, right = [10, 30, 20, 40], [50, 30, 60, 40]
    maps = [[spot((3, 1)), spot((0, 0)) / 9], [spot((3, 5)), spot((0, 0)) / 9]] * 2
    references = [
        photo(left, photo="a", structural="query"),
        photo(right, photo="a", structural="query"),
        photo(right, photo="b", structural="verify"),
        photo(right, photo="c", structural="verify"),
    ]
    result = score_grounding(maps, references, details=True, random=True)
    assert (result["pointing"], result["swap_margin"], result["centre"]["swap_margin"]) == (0.75, 1, 0)
    assert [head["pointing"] for head in result["by_head"]] == [0.75, 0]
    assert {kind: row["pointing"] for kind, row in result["by_structural_type"].items()} == {"query": 1, "verify": 0.5}
    assert [result["by_threshold"][t]["iou_f1"] for t in ("0.05", "0.50")] == [0.75, 0.75]
    assert len(result["by_threshold"]) == 19 and result["constant"]["by_threshold"]["0.05"]["iou_f1"] == 0
    assert result["intervals"]["pointing"][0] < 0.75 < result["intervals"]["pointing"][1]
    assert result["random"]["pointing"] < 0.75


def test_a_map_that_ignores_the_question_has_no_swap_margin():
    references = [photo([10, 30, 20, 40], photo="a"), photo([50, 30, 60, 40], photo="a")]
    assert score_grounding([spot((3, 1))] * 2, references, details=True)["swap_margin"] == 0


def test_intervals_resample_photos_not_questions():
    maps = [spot((1, 1))] * 50 + [spot((5, 5))] * 50
    spans = [
        score_grounding(maps, [photo([10, 10, 20, 20], photo=i // each) for i in range(100)], details=True)["intervals"]
        for each in (1, 50)
    ]
    assert spans[0]["pointing"] == pytest.approx([0.4, 0.6], abs=0.03)
    assert spans[1]["pointing"] == [0, 1]


def test_objects_choose_the_boxes():
    reference = {"width": 70, "height": 70, "answer_boxes": [[10, 10, 20, 20]], "question_boxes": [[50, 50, 60, 60]]}
    scores = [score_grounding([spot((1, 1))], [reference], objects=o) for o in ("answer", "question", "all")]
    assert [s["iou_recall"] for s in scores] == [1, 0, 0.5]


def test_scores_without_boxes_are_unavailable():
    assert {score_grounding([spot((1, 1))], [photo()])[name] for name in SCORES} == {None}


def test_earth_movers_distance():
    assert earth_movers_distance(spot((0, 0), side=14), spot((3, 4), side=14)) == pytest.approx(5)
    assert earth_movers_distance(np.ones((7, 7)), spot((7, 7), side=14)) == pytest.approx(5.376183, abs=1e-6)


def test_rank_correlation():
    from scipy.stats import spearmanr

    ours, human = np.random.default_rng(0).random((2, 14, 14))
    human = np.where(ours + human > 1.2, ours, 0)
    expected = spearmanr(ours.ravel(), human.ravel())[0]
    assert rank_correlation(ours, [human, ours]) == pytest.approx((expected + 1) / 2)
    assert rank_correlation(np.ones((3, 3)), [human]) == 0
    noisy = [score_grounding([ours], [{"attention_maps": [human]}], "published")["rank_correlation"] for _ in range(2)]
    assert 0 < noisy[0] == noisy[1] < expected


@pytest.fixture(scope="module")
def metric():
    return evaluate.load(capsvl.METRIC_PATH)


def test_the_evaluate_module_is_the_function(metric):
    maps = [spot((1, 1)).tolist(), np.stack([spot((2, 5), side=9)] * 3), [[1, 2]]]
    references = [photo([10, 10, 20.5, 20], mask=np.eye(30)), photo([0, 0, 9, 9], note="ignored"), photo()]
    for protocol in ("strict", "published"):
        expected = score_grounding(maps, references, protocol)
        assert metric.compute(predictions=maps, references=references, protocol=protocol) == expected
    for grid, reference in zip(maps, references, strict=True):
        metric.add(prediction=grid, reference=reference)
    assert metric.compute() == score_grounding(maps, references)


def test_the_module_loads_by_name_from_the_root(monkeypatch):
    monkeypatch.chdir(ROOT)
    assert (
        evaluate.load("capsvl_grounding").compute(predictions=[[[1]]], references=[photo([0, 0, 70, 70])])["iou_f1"]
        == 1
    )


@pytest.mark.parametrize(
    ("grid", "reference", "message"),
    [
        ([[1, float("nan")]], photo(), "NaN"),
        ([[1, -1]], photo(), "negative values"),
        ([[1, 2], [3]], photo(), "ragged"),
        ([1, 2], photo(), "shape"),
        ([[1]], photo([5, 5, 4, 9]), "negative side"),
        ([[1]], photo([5, 5, 9]), "four numbers"),
        ([[1]], {"boxes": [], "width": 5}, "'height' is missing"),
        ([[1]], {"boxes": [], "width": 10**6, "height": 10**6}, "at most"),
        ([[1]], {"width": 5, "height": 5}, "none of 'boxes'"),
    ],
)
def test_bad_input_names_the_item(metric, grid, reference, message):
    for score in (score_grounding, metric.compute):
        with pytest.raises(InputError, match=f"item 1.*{message}"):
            score(predictions=[[[1]], grid], references=[photo(), reference])


def test_counts_and_options_are_checked():
    with pytest.raises(InputError, match="more references"):
        score_grounding([], [photo()])
    with pytest.raises(InputError, match="choose from"):
        score_grounding([], [], protocol="loose")
    with pytest.raises(InputError, match="repeated"):
        score_grounding([[[1]]] * 2, [photo(id="7")] * 2)


def test_metrics_and_the_command_line_import_no_model():
    code = "import sys, capsvl.cli, capsvl.commands.score; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
