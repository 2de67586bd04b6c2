"""Answer an endless stream of (photo, question) pairs, in order and in constant memory."""

import os
from collections import OrderedDict
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import islice
from typing import Any, TypeVar

import numpy as np
import torch

from .errors import InputError
from .image_processing_capsvl import PHOTOS_AT_ONCE
from .photos import open_photo
from .predictor import QUESTIONS_AT_ONCE, Prediction, Predictor

REMEMBERED_BYTES = 2**29  # of features, so that a photo's rows need not be next to each other

Key = TypeVar("Key")
Job = tuple[Any, str]
Encoded = tuple[torch.Tensor, tuple[int, int]]


def _name(photo: Any) -> str | int:
    """Files are known by their path. A photo in memory is known by its identity, for as long as its batch lasts."""
    return os.fspath(photo) if isinstance(photo, str | os.PathLike) else id(photo)


class _PhotoMemory:
    """The features and size of the files used last."""

    def __init__(self, predictor: Predictor, pool: ThreadPoolExecutor) -> None:
        self.images, self.pool = predictor.processor.image_processor, pool
        self.recent: OrderedDict[str | int, Encoded] = OrderedDict()

    def _decode(self, photo: Any) -> tuple[np.ndarray, tuple[int, int]] | InputError:
        try:
            image = open_photo(photo)
        except InputError as error:
            return error
        return self.images.resize_photo(image), image.size

    def encode(self, photos: Iterable[Any]) -> tuple[dict[str | int, Encoded], dict[str | int, InputError]]:
        """The good photos and the bad ones, by name."""
        wanted = {_name(photo): photo for photo in photos}
        good = {name: self.recent.pop(name) for name in wanted if name in self.recent}
        new = [name for name in wanted if name not in good]
        bad: dict[str | int, InputError] = {}
        decoded = zip(new, self.pool.map(self._decode, map(wanted.get, new)), strict=True)
        while batch := dict(islice(decoded, PHOTOS_AT_ONCE)):
            bad |= {name: result for name, result in batch.items() if isinstance(result, InputError)}
            if ready := {name: result for name, result in batch.items() if not isinstance(result, InputError)}:
                features = self.images.extract([pixels for pixels, _ in ready.values()])
                good |= {name: (grid.clone(), ready[name][1]) for name, grid in zip(ready, features, strict=True)}
        for name, encoded in good.items():
            if isinstance(name, str):
                self.recent[name] = encoded
                if len(self.recent) * encoded[0].nbytes > REMEMBERED_BYTES:
                    self.recent.popitem(last=False)
        return good, bad


def _answer_batch(
    predictor: Predictor, memory: _PhotoMemory, jobs: Sequence[Job | InputError]
) -> list[Prediction | InputError]:
    results: dict[int, Prediction | InputError] = {}
    asked = {}
    for row, job in enumerate(jobs):
        try:
            if isinstance(job, InputError):
                raise job
            predictor.processor.check_text(job[1])
            asked[row] = job
        except InputError as error:
            results[row] = error
    good, bad = memory.encode(photo for photo, _ in asked.values())
    results |= {row: bad[_name(photo)] for row, (photo, _) in asked.items() if _name(photo) in bad}
    if rows := [row for row in asked if row not in results]:
        place, (features, sizes) = {name: n for n, name in enumerate(good)}, zip(*good.values(), strict=True)
        questions, index = [asked[row][1] for row in rows], [place[_name(asked[row][0])] for row in rows]
        results |= dict(zip(rows, predictor.from_features(torch.stack(features), questions, index, sizes), strict=True))
    return [results[row] for row in range(len(jobs))]


def _next_batch(stream: Iterator[tuple[Key, Job | InputError]]) -> Iterator[tuple[Key, Job | InputError]]:
    """Photos that arrive decoded can be huge, so a batch ends early if it holds many."""
    in_memory = set()
    for key, job in islice(stream, QUESTIONS_AT_ONCE):
        yield key, job
        if not isinstance(job, InputError) and isinstance(_name(job[0]), int):
            in_memory.add(_name(job[0]))
            if len(in_memory) >= 2 * PHOTOS_AT_ONCE:
                return


def answer_stream(
    predictor: Predictor, jobs: Iterable[tuple[Key, Job | InputError]]
) -> Iterator[tuple[Key, Prediction | InputError]]:
    """Yield each key with its prediction. A bad photo or question yields its error, and costs nothing else."""
    stream = iter(jobs)
    with ThreadPoolExecutor(2) as pool:
        memory = _PhotoMemory(predictor, pool)
        while batch := list(_next_batch(stream)):
            keys, work = zip(*batch, strict=True)
            yield from zip(keys, _answer_batch(predictor, memory, work), strict=True)
