"""One id for a photo, whichever data set names it, and the file that holds it."""

import filecmp
import hashlib
import os
import re
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path

from ..errors import InputError

PHOTO_SUFFIXES = (".jpg", ".jpeg", ".png", ".webp", ".tif", ".tiff", ".bmp", ".gif")
PHOTO_FOLDERS = ("images", "train2014", "val2014", "test2015", "train2017", "val2017", "VG_100K", "VG_100K_2")


def photo_id(name: str) -> str:
    """`coco:N` for COCO's file names, `vg:N` for the ids of Visual Genome, GQA and Visual7W, else `name:NAME`."""
    stem, suffix = os.path.splitext(name)
    name = stem if suffix.lower() in PHOTO_SUFFIXES else name
    if match := re.fullmatch(r"(?:COCO_[a-z]+\d{4}_)?(\d{12})", name):
        return f"coco:{int(match[1])}"
    if match := re.fullmatch(r"(?:v7w_)?([1-9]\d{0,10})", name):
        return f"vg:{match[1]}"
    return f"name:{name}"


def coco_name(image_id: int | str) -> str:
    return f"{int(image_id):012d}"


def file_digest(path: str | Path) -> str:
    try:
        with open(path, "rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()[:32]
    except OSError as error:
        raise InputError(f"cannot read the photo {path}: {error.strerror}") from error


class PhotoFolder:
    """Finds a photo's file by its name in any data set, anywhere below some folders."""

    def __init__(self, folders: Iterable[Path]) -> None:
        self.folders = list(folders)
        self.index: dict[str, str] = {}
        self.by_id: dict[str, str] = {}
        files = [
            (os.path.splitext(name), os.path.join(folder, name))
            for root in self.folders
            for folder, _, names in os.walk(root.resolve(), followlinks=True)
            for name in names
        ]
        ranked = [(PHOTO_SUFFIXES.index(s.lower()), p, stem) for (stem, s), p in files if s.lower() in PHOTO_SUFFIXES]
        self.namesakes: dict[str, list[str]] = defaultdict(list)
        for _, path, stem in sorted(ranked):
            first = self.index.setdefault(stem, path)
            self.by_id.setdefault(photo_id(stem), path)
            if os.path.dirname(first) != os.path.dirname(path):
                self.namesakes[first].append(path)

    @classmethod
    def of(cls, data_dir: Path) -> "PhotoFolder":
        return cls([data_dir / name for name in PHOTO_FOLDERS if (data_dir / name).is_dir()] or [data_dir / "images"])

    def __call__(self, name: str) -> str:
        path = self.index.get(name) or self.by_id.get(photo_id(name))
        if path is None:
            raise InputError(f"the photo {name} is not in {', '.join(map(str, self.folders))}")
        for other in self.namesakes.get(path, ()):
            if not filecmp.cmp(path, other, shallow=False):
                raise InputError(
                    f"the photo {name} could be {path} or {other}; give the source its own `images` folder"
                )
        return path
