"""Lay scores out as tables, for the terminal and the report alike."""

from collections.abc import Mapping
from typing import Any

Table = list[list[str]]

ANSWER_ROWS = {
    "accuracy": "accuracy",
    "wrong_only_in_form": "  wrong only in case or punctuation",
    "prior_accuracy": "  the prior, without the photo",
    "answer_coverage": "  true answers in the vocabulary",
    "binary": "binary",
    "open": "open",
    "consistency": "consistency",
    "validity": "validity",
    "plausibility": "plausibility",
    "plausibility_when_wrong": "plausibility of wrong answers",
    "distribution": "distribution (lower is better)",
}
GROUNDING_ROWS = {
    "pointing": "pointing",
    "iou_precision": "IoU precision",
    "iou_recall": "IoU recall",
    "iou_f1": "IoU F1",
    "overlap_precision": "overlap precision",
    "overlap_recall": "overlap recall",
    "overlap_f1": "overlap F1",
    "swap_margin": "swap margin",
    "rank_correlation": "rank correlation (VQA-HAT)",
    "emd": "EMD in cells (VQA-X, lower is better)",
}
NOT_PERCENT = ("distribution", "rank_correlation", "emd")
BASELINES = ("centre", "constant", "random")


def cell(name: str, value: float | None, interval: list[float] | None = None) -> str:
    if value is None:
        return "unavailable"
    numbers = [f"{x:.3f}" if name in NOT_PERCENT else f"{100 * x:.1f}" for x in (value, *(interval or ()))]
    return numbers[0] + (f" ({numbers[1]} to {numbers[2]})" if interval else "")


def answer_table(answers: Mapping[str, Any]) -> Table:
    table = [[f"Answers, {answers['questions_scored']:,} questions", "model"]]
    for name, label in ANSWER_ROWS.items():
        if name in answers and (answers[name] or name != "wrong_only_in_form"):
            if name == "consistency" and answers[name] is not None:
                label += f" ({answers['entailed_questions']:,} entailed questions)"
            table.append([label, cell(name, answers[name], answers.get(f"{name}_interval"))])
    return table + [[f"type: {kind}", cell("", row["accuracy"])] for kind, row in answers["by_answer_type"].items()]


def grounding_table(scores: Mapping[str, Any]) -> Table:
    grounding = scores["grounding"]
    columns = {"model": grounding} | {name: grounding[name] for name in BASELINES if name in grounding}
    table = [[f"Grounding, {grounding['questions_scored']:,} questions", *columns]]
    for name, label in GROUNDING_ROWS.items():
        if grounding.get(name) is not None or name in ("pointing", "iou_f1", "overlap_f1", "swap_margin"):
            table.append([label, *(cell(name, row[name], row["intervals"].get(name)) for row in columns.values())])
    blanks = [""] * (len(columns) - 1)
    if grounding["gqa_grounding"] is not None:
        table.append(["GQA's grounding score", cell("", grounding["gqa_grounding"]), *blanks])
    if faith := scores.get("faithfulness"):
        for name, label in (("map_fall", "fall with the map painted out"), ("control_fall", "fall with the control")):
            table.append([label, cell(name, faith[name], faith["intervals"][name]), *blanks])
    return table


def footnote(scores: Mapping[str, Any]) -> str:
    objects = "answer and question" if scores["objects"] == "all" else scores["objects"]
    return (
        f"Percentages, with 95% intervals over photos. Grounding: {scores['protocol']} protocol, {objects} objects; "
        f"{scores['grounding']['questions_skipped']:,} questions without boxes were skipped."
    )


def format_scores(scores: Mapping[str, Any]) -> str:
    tables = [answer_table(scores["answers"]), grounding_table(scores)]
    widths = [max(len(row[i]) for table in tables for row in table if i < len(row)) for i in range(len(tables[1][0]))]
    lines = []
    for table in tables:
        rows = ["   ".join(map(str.ljust, row, widths)).rstrip() for row in table]
        lines += [rows[0], "-" * (sum(widths) + 3 * len(widths) - 3), *rows[1:], ""]
    return "\n".join([*lines, footnote(scores)])
