"""The photos that a checkpoint and its ancestors trained on, so that a later run does not evaluate on them unawares."""

from collections.abc import Sequence
from pathlib import Path

from ..data.files import json_items, write_json
from .corpus import Corpus

TRAINED_PHOTOS_FILE = "trained_photos.json"


def trained_photos(checkpoints: Sequence[str]) -> set[str]:
    paths = (Path(checkpoint, TRAINED_PHOTOS_FILE) for checkpoint in checkpoints)
    return {photo for path in paths if path.is_file() for _, photo in json_items(path)}


def save_trained_photos(folder: Path, checkpoints: Sequence[str], train: Corpus | None) -> None:
    if photos := trained_photos(checkpoints) | (train.photo_names() if train else set()):
        write_json(folder / TRAINED_PHOTOS_FILE, sorted(photos), indent=None)
