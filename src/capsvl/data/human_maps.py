"""VQA-HAT's attention maps and VQA-X's masks: folders of PNG files named after VQA's question ids."""

import re
from collections import defaultdict
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from ..errors import InputError, naming, some
from ..metrics.human_attention import to_common_grid
from ..metrics.maps import Grid
from ..metrics.reference import Reference
from ..photos import open_photo


def map_files(folder: Path) -> dict[str, list[Path]]:
    """The files `ID.png` or `ID_N.png`, by question id."""
    files = defaultdict(list)
    for path in sorted(folder.iterdir()):
        if path.suffix.lower() == ".png" and not path.name.startswith("."):
            if not (match := re.fullmatch(r"(\d+)(_\d+)?", path.stem)):
                raise InputError(f"{path} is not named QUESTION_ID.png or QUESTION_ID_N.png")
            files[str(int(match[1]))].append(path)
    if not files:
        raise InputError(f"{folder} has no PNG files")
    return dict(files)


def read_map(path: Path) -> Grid:
    """Brightness is attention. Only the 14 x 14 grid that the metrics use is kept."""
    with naming(str(path)):
        return to_common_grid(np.asarray(open_photo(path, background="black").convert("L")))


def read_vqa_hat(folder: Path) -> dict[str, list[Grid]]:
    return {name: [read_map(path) for path in paths] for name, paths in map_files(folder).items()}


def read_vqa_x(folder: Path) -> dict[str, Grid]:
    """Several masks for one question are averaged."""
    masks = {name: np.mean(grids, axis=0) for name, grids in read_vqa_hat(folder).items()}
    if empty := [name for name, mask in masks.items() if not mask.any()]:
        raise InputError(f"{folder}: the mask is empty for the question {some(empty)}")
    return masks


def attach(references: Mapping[str, Reference], hat_dir: Path | None, vqa_x_dir: Path | None) -> None:
    """Give references their human maps. Every map must have its question."""
    for folder, read, field in ((hat_dir, read_vqa_hat, "attention_maps"), (vqa_x_dir, read_vqa_x, "mask")):
        if folder is not None:
            maps = read(folder)
            if unknown := sorted(maps.keys() - references.keys()):
                raise InputError(
                    f"{folder} has maps for {some(unknown)}, which are not among the questions being scored "
                    "(VQA-HAT has VQA v1's ids, and VQA-X has VQA v2's)"
                )
            for name, value in maps.items():
                setattr(references[name], field, value)


def only_mapped(references: Mapping[str, Reference]) -> dict[str, Reference]:
    mapped = {name: r for name, r in references.items() if r.attention_maps or r.mask is not None}
    if not mapped:
        raise InputError("--only_human_maps needs --hat_dir or --vqa_x_dir")
    return mapped
