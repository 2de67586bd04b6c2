"""The report's charts. Each is `None` when the scores lack its input."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter

from ..score_tables import BASELINES, GROUNDING_ROWS

COLOURS = {"model": "#c2410c", "centre": "#2563eb", "constant": "#8a8f98", "random": "#15803d"}


def _panels(titles: Sequence[str], rows: int = 1) -> tuple[Figure, list[Axes]]:
    figure = Figure(figsize=(11.4, 3.4 * rows), dpi=100, layout="constrained")
    panels = [figure.add_subplot(rows, len(titles) // rows, i, title=title) for i, title in enumerate(titles, start=1)]
    for axes in panels:
        axes.spines[["top", "right"]].set_visible(False)
        axes.yaxis.set_major_formatter(PercentFormatter(1, decimals=0))
        axes.yaxis.set_major_locator(MaxNLocator(6, steps=[1, 2, 5, 10]))
    return figure, panels


def thresholds(grounding: Mapping[str, Any]) -> Figure | None:
    if grounding["pointing"] is None:
        return None
    names = ("iou_f1", "overlap_f1")
    figure, panels = _panels([GROUNDING_ROWS[name] for name in names])
    rows = {"model": grounding} | {name: grounding[name] for name in BASELINES if name in grounding}
    for name, axes in zip(names, panels, strict=True):
        for label, row in rows.items():
            sweep = row["by_threshold"]
            axes.plot([float(t) for t in sweep], [s[name] for s in sweep.values()], color=COLOURS[label], label=label)
        axes.axvline(0.5, color="#dddddd", zorder=0)
        axes.set(xlabel="matching threshold", ylim=(0, None))
    panels[0].legend(frameon=False)
    return figure


def heads(grounding: Mapping[str, Any]) -> Figure | None:
    if not grounding["by_head"] or grounding["pointing"] is None:
        return None
    names = ("pointing", "iou_f1", "overlap_f1")
    figure, panels = _panels([GROUNDING_ROWS[name] for name in names])
    numbers = range(1, len(grounding["by_head"]) + 1)
    for name, axes in zip(names, panels, strict=True):
        axes.bar(numbers, [head[name] for head in grounding["by_head"]], color="#f0b496", label="one head")
        axes.axhline(grounding[name], color=COLOURS["model"], label="heads averaged")
        axes.axhline(grounding["centre"][name], color=COLOURS["centre"], label="centre")
        axes.set(xlabel="head", xticks=numbers)
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside upper center", ncols=3, frameon=False)
    return figure


def types(scores: Mapping[str, Any]) -> Figure | None:
    answers, grounding, charts = scores["answers"], scores["grounding"], {}
    for kind in ("structural", "semantic", "answer"):
        key = f"by_{kind}_type"
        if answers.get(key):
            charts[f"accuracy by {kind} type"] = ("accuracy", {"model": answers[key]})
        for name in ("pointing", "iou_f1") if grounding.get(key) else ():
            rows = {"model": grounding[key], "centre": grounding["centre"][key]}
            charts[f"{GROUNDING_ROWS[name]} by {kind} type"] = (name, rows)
    if not charts:
        return None
    figure, panels = _panels(list(charts), rows=2 if len(charts) in (4, 6) else 1)
    for (name, rows), axes in zip(charts.values(), panels, strict=True):
        kinds = [kind for kind, row in rows["model"].items() if row[name] is not None]
        places, width = np.arange(len(kinds)), 0.8 / len(rows)
        for i, (label, row) in enumerate(rows.items()):
            offset = (i + 0.5) * width - 0.4
            axes.bar(places + offset, [row[kind][name] for kind in kinds], width, color=COLOURS[label], label=label)
        labels = [f"{kind}\n{rows['model'][kind]['count']:,}" for kind in kinds]
        axes.set_xticks(places, labels, fontsize=9, parse_math=False)
    legend = max((axes.get_legend_handles_labels() for axes in panels), key=lambda entries: len(entries[0]))
    figure.legend(*legend, loc="outside upper center", ncols=2, frameon=False)
    return figure
