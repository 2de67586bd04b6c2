"""Grid features, computed once and memory-mapped in half precision.

Each photo's features are one `.npy` file, `(h, w, channels)`, at `FINGERPRINT/DI/DIGEST.npy`. The fingerprint
covers the backbone's weights, the size and the precision, and the digest is of the photo's bytes, so nothing can
be stale. Files appear by renaming, so an interrupted run or a second process never sees half of one.
"""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Protocol

import numpy as np
import torch
from accelerate import PartialState
from tqdm.auto import tqdm

from ..errors import InputError
from ..image_processing_capsvl import PHOTOS_AT_ONCE, CapsVLImageProcessor
from .files import cache_root, replacing
from .photo_ids import file_digest

FORMAT_VERSION = 1


class Features(Protocol):
    """Grid features for a list of photos."""

    def __getitem__(self, photo: int) -> np.ndarray:
        """`(h, w, channels)`"""


def stack_features(features: Features, photos: Sequence[int]) -> torch.Tensor:
    """`(photos, channels, h, w)`, with channels last in memory."""
    return torch.from_numpy(np.stack([features[photo] for photo in photos])).permute(0, 3, 1, 2)


class FeatureCache:
    """The features of these photos. Creating it computes whichever are missing, sharing the work among processes."""

    def __init__(self, image_processor: CapsVLImageProcessor, paths: Sequence[str], root: Path | None = None) -> None:
        self.folder = (root or cache_root()) / f"features-v{FORMAT_VERSION}" / image_processor.fingerprint
        self.digests = [file_digest(path) for path in tqdm(paths, "Checking photos", delay=2, leave=False)]
        photos = list(dict(zip(self.digests, paths, strict=True)).items())
        state = PartialState()
        batch = PHOTOS_AT_ONCE * (1 if state.device.type == "cpu" else 16)
        self._fill(image_processor, photos[state.process_index :: state.num_processes], batch)
        if state.num_processes > 1:
            state.wait_for_everyone()
            # Machines that share no disk still lack each other's photos.
            with state.local_main_process_first():
                self._fill(image_processor, photos, batch)

    def __len__(self) -> int:
        return len(self.digests)

    def __getitem__(self, photo: int) -> np.ndarray:
        return np.load(self._path(self.digests[photo]), mmap_mode="r")

    def _path(self, digest: str) -> Path:
        return self.folder / digest[:2] / f"{digest}.npy"

    def _is_whole(self, digest: str) -> bool:
        """A power cut or a copy onto a full disk can still leave a short file."""
        try:
            np.load(self._path(digest), mmap_mode="r")
        except (OSError, ValueError, EOFError):
            return False
        return True

    def _fill(self, image_processor: CapsVLImageProcessor, photos: Sequence[tuple[str, str]], batch: int) -> None:
        def decode(digest: str, path: str) -> np.ndarray:
            pixels = image_processor.resize_photo(path)
            if file_digest(path) != digest:
                raise InputError(f"the photo {path} changed while its features were being computed")
            return pixels

        missing = [photo for photo in photos if not self._is_whole(photo[0])]
        quiet = not missing or not PartialState().is_local_main_process
        with ThreadPoolExecutor() as pool, tqdm(None, "Features", len(missing), unit="photo", disable=quiet) as bar:
            ahead = [pool.submit(decode, *photo) for photo in missing[:batch]]
            for start in range(0, len(missing), batch):
                pixels = [future.result() for future in ahead]
                ahead = [pool.submit(decode, *photo) for photo in missing[start + batch : start + 2 * batch]]
                grids = image_processor.extract(pixels).permute(0, 2, 3, 1).half().contiguous().cpu()
                for (digest, path), grid in zip(missing[start : start + batch], grids, strict=True):
                    if not grid.isfinite().all():
                        raise InputError(f"the features of {path} do not fit in half precision")
                    with replacing(self._path(digest)) as partial:
                        np.save(partial, grid.numpy())
                bar.update(len(pixels))
