"""GQA's own ResNet-101 grid features: `gqa_spatial_info.json` and its HDF5 shards."""

import os
from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path

import h5py
import numpy as np

from ..errors import InputError, naming
from .files import json_pairs


@lru_cache(maxsize=64)
def _shard(path: Path, process: int) -> h5py.Dataset:
    """HDF5 handles do not survive a fork, so each process opens its own."""
    return h5py.File(path, "r")["features"]


class SpatialIndex:
    """Where each photo's features are. It stands in for a folder of photos when questions are read."""

    def __init__(self, folder: Path) -> None:
        self.info = folder / "gqa_spatial_info.json"
        self.index: dict[str, tuple[int, int]] = {}
        for photo, place in json_pairs(self.info):
            with naming(f"{self.info}, photo {photo!r}"):
                self.index[photo] = (int(place["file"]), int(place["idx"]))

    def __call__(self, name: str) -> str:
        if name not in self.index:
            raise InputError(f"the photo {name} is not in {self.info}")
        return name


class SpatialFeatures:
    def __init__(self, index: SpatialIndex, photos: Sequence[str]) -> None:
        places = [index.index[photo] for photo in photos]
        self.places = [(index.info.with_name(f"gqa_spatial_{shard}.h5"), row) for shard, row in places]
        for photo, (path, row) in zip(photos, self.places, strict=True):
            with naming(f"{path}, photo {photo!r}"):
                if not 0 <= row < len(_shard(path, os.getpid())):
                    raise InputError(f"the shard has no row {row}")

    def __getitem__(self, photo: int) -> np.ndarray:
        path, row = self.places[photo]
        return _shard(path, os.getpid())[row].transpose(1, 2, 0)
