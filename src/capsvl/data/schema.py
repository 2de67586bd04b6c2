"""The one row that every reader yields. It has no place for a box."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypedDict

from ..errors import InputError
from .photo_ids import photo_id

Locate = Callable[[str], str]
"""From a photo's name in a data set to its file, or to whatever else its features are found by."""


@dataclass(frozen=True)
class Source:
    """One file of text about photos.

    Attributes:
        format: a key of `capsvl.data.sources.READERS`.
        file: the file, or for `datasets` a folder or a Hub id.
        split: which part to read, for formats that hold several.
        images: the folder of photos, if not the data folder's usual ones.
        columns: for `datasets`, the columns to use as `image`, `question`, `answer`, `caption` and `id`.
    """

    format: str
    file: Path
    split: str = "train"
    images: Path | None = None
    columns: Mapping[str, str] | None = None


class Row(TypedDict):
    id: str
    photo: str
    """The same in every data set that has this photo."""
    image: str
    text: str
    is_question: bool
    answers: list[str]
    """Best first. Empty for a caption, and for a test question."""
    scores: list[float]


def text_of(value: Any, name: str) -> str:
    """Whole numbers pass as text, since JSON writers disagree about ids and counts."""
    if type(value) not in (str, int) or not str(value).strip():
        raise InputError(f"{name!r} is {value!r}, where text was expected")
    return str(value).strip()


def make_row(id: Any, photo: Any, text: Any, answers: Mapping[str, float] | None, locate: Locate) -> Row:
    """`answers` is `None` for a caption."""
    name = text_of(photo, "photo")
    ranked = sorted(((a, s) for a, s in (answers or {}).items() if a.strip()), key=lambda item: -item[1])
    if not all(0 <= score <= 1 for _, score in ranked):
        raise InputError("an answer's score lies outside 0 to 1")
    return Row(
        id=text_of(id, "id"),
        photo=photo_id(name),
        image=locate(name),
        text=text_of(text, "caption" if answers is None else "question"),
        is_question=answers is not None,
        answers=[answer for answer, _ in ranked],
        scores=[float(score) for _, score in ranked],
    )
