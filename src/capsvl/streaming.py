"""Answer an endless stream of (photo file, question) pairs, in order and in constant memory."""

from collections import OrderedDict
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import islice
from typing import TypeVar

import numpy as np
import torch

from .errors import InputError
from .image_processing_capsvl import PHOTOS_AT_ONCE
from .photos import open_photo
from .predictor import QUESTIONS_AT_ONCE, Prediction, Predictor

REMEMBERED_BYTES = 2**29  # of features, so that a photo's rows need not be next to each other

Key = TypeVar("Key")
Job = tuple[str, str]
Encoded = tuple[torch.Tensor, tuple[int, int]]


class _PhotoMemory:
    """The features and size of the photos used last."""

    def __init__(self, predictor: Predictor, pool: ThreadPoolExecutor) -> None:
        self.images, self.pool = predictor.processor.image_processor, pool
        self.recent: OrderedDict[str, Encoded] = OrderedDict()

    def _decode(self, path: str) -> tuple[np.ndarray, tuple[int, int]] | InputError:
        try:
            photo = open_photo(path)
        except InputError as error:
            return error
        return self.images.resize_photo(photo), photo.size

    def encode(self, paths: Iterable[str]) -> dict[str, Encoded | InputError]:
        wanted = dict.fromkeys(paths)
        found: dict[str, Encoded | InputError] = {p: self.recent.pop(p) for p in wanted if p in self.recent}
        new = [path for path in wanted if path not in found]
        decoded = zip(new, self.pool.map(self._decode, new), strict=True)
        while batch := dict(islice(decoded, PHOTOS_AT_ONCE)):
            found |= {path: result for path, result in batch.items() if isinstance(result, InputError)}
            if good := {path: result for path, result in batch.items() if not isinstance(result, InputError)}:
                features = self.images.extract([pixels for pixels, _ in good.values()])
                found |= {path: (grid.clone(), good[path][1]) for path, grid in zip(good, features, strict=True)}
        for path, result in found.items():
            if not isinstance(result, InputError):
                self.recent[path] = result
                if len(self.recent) * result[0].nbytes > REMEMBERED_BYTES:
                    self.recent.popitem(last=False)
        return found


def answer_stream(
    predictor: Predictor, jobs: Iterable[tuple[Key, Job | InputError]]
) -> Iterator[tuple[Key, Prediction | InputError]]:
    """Yield each key with its prediction. A bad photo or question yields its error, and costs nothing else."""

    def checked(job: Job | InputError) -> Job | InputError:
        try:
            if not isinstance(job, InputError):
                predictor.processor.check_text(job[1])
        except InputError as error:
            return error
        return job

    stream = ((key, checked(job)) for key, job in jobs)
    with ThreadPoolExecutor(2) as pool:
        memory = _PhotoMemory(predictor, pool)
        while batch := list(islice(stream, QUESTIONS_AT_ONCE)):
            asked = {i: job for i, (_, job) in enumerate(batch) if not isinstance(job, InputError)}
            photos = memory.encode(path for path, _ in asked.values())
            good = {path: photo for path, photo in photos.items() if not isinstance(photo, InputError)}
            ready, place = (
                [i for i, (path, _) in asked.items() if path in good],
                {path: n for n, path in enumerate(good)},
            )
            predictions = {}
            if ready:
                features, sizes = zip(*good.values(), strict=True)
                questions, index = [asked[i][1] for i in ready], [place[asked[i][0]] for i in ready]
                predictions = dict(
                    zip(ready, predictor.from_features(torch.stack(features), questions, index, sizes), strict=True)
                )
            for i, (key, job) in enumerate(batch):
                failure = job if isinstance(job, InputError) else photos[job[0]]
                yield key, failure if isinstance(failure, InputError) else predictions[i]
