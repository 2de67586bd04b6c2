"""The photos that a checkpoint and its ancestors trained on, so that a later run does not evaluate on them unawares."""

from pathlib import Path

from ..data.files import json_items, write_json
from .corpus import Corpus

TRAINED_PHOTOS_FILE = "trained_photos.json"


def trained_photos(checkpoint: str | None) -> set[str]:
    path = Path(checkpoint or "", TRAINED_PHOTOS_FILE)
    return {photo for _, photo in json_items(path)} if checkpoint and path.is_file() else set()


def save_trained_photos(folder: Path, checkpoint: str | None, train: Corpus | None) -> None:
    if photos := trained_photos(checkpoint) | (train.photo_names() if train else set()):
        write_json(folder / TRAINED_PHOTOS_FILE, sorted(photos), indent=None)
