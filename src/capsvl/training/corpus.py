"""A table of rows on disk, with the few numbers for each row that selecting and batching need in memory."""

import hashlib
import zlib
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from datasets import Dataset

from ..errors import InputError

SCAN_ROWS = 100_000


def _numbered(column: pa.ChunkedArray) -> tuple[list[str], np.ndarray]:
    values = pc.unique(column)
    return values.to_pylist(), pc.index_in(column, values).to_numpy()


@dataclass(frozen=True)
class Corpus:
    """The rows numbered `rows` of `table`. `image_of` and `photo_of` cover the whole table."""

    table: Dataset
    rows: np.ndarray
    images: list[str]
    image_of: np.ndarray
    photos: list[str]
    photo_of: np.ndarray

    @classmethod
    def of(cls, table: Dataset, coco_ids: Mapping[str, str] | None = None) -> "Corpus":
        """`coco_ids` merges each Visual Genome photo with its COCO twin."""
        names, name_of = _numbered(table.data.column("photo"))
        photos, merged = np.unique([(coco_ids or {}).get(name, name) for name in names], return_inverse=True)
        images, image_of = _numbered(table.data.column("image"))
        return cls(table, np.arange(len(table)), images, image_of, photos.tolist(), merged.astype(np.int32)[name_of])

    def __len__(self) -> int:
        return len(self.rows)

    def where(self, keep: np.ndarray) -> "Corpus":
        return replace(self, rows=self.rows[keep])

    def with_ids(self, ids: Collection[str]) -> "Corpus":
        return self.where(pc.is_in(self.table.data.column("id"), pa.array(list(ids))).to_numpy()[self.rows])

    def questions(self) -> "Corpus":
        return self.where(self.table.data.column("is_question").to_numpy()[self.rows])

    def captions(self) -> "Corpus":
        return self.where(~self.table.data.column("is_question").to_numpy()[self.rows])

    def photo_names(self) -> set[str]:
        return {self.photos[photo] for photo in np.unique(self.photo_of[self.rows])}

    def is_on(self, photos: Collection[str]) -> np.ndarray:
        return np.array([name in photos for name in self.photos])[self.photo_of[self.rows]]

    def split_by_photo(self, rows_wanted: float, last_resort: Collection[str] = ()) -> tuple["Corpus", "Corpus"]:
        """Set whole photos apart until they hold about this many rows. The choice ignores the seed and row order."""
        counts = np.bincount(self.photo_of[self.rows], minlength=len(self.photos))
        order = sorted(
            np.flatnonzero(counts), key=lambda p: (self.photos[p] in last_resort, zlib.crc32(self.photos[p].encode()))
        )
        taken = int(np.searchsorted(counts[order].cumsum(), rows_wanted)) + 1
        if taken >= len(order):
            raise InputError(
                f"{len(order)} photo(s) with {len(self):,} rows are too few to set {rows_wanted:,.0f} apart"
            )
        apart = np.isin(self.photo_of[self.rows], order[:taken])
        return self.where(~apart), self.where(apart)

    def image_numbers(self) -> np.ndarray:
        return np.unique(self.image_of[self.rows])

    def compact(self) -> "Corpus":
        """Forget the images that no selected row uses, so that their features are not computed."""
        used = self.image_numbers()
        new_number = np.full(len(self.images), -1, dtype=np.int32)
        new_number[used] = np.arange(len(used))
        return replace(self, images=[self.images[i] for i in used], image_of=new_number[self.image_of])

    def take(self, rows: Sequence[int] | np.ndarray) -> dict[str, list[Any]]:
        """The columns of these rows of the table."""
        return self.table.data.fast_gather(np.asarray(rows)).to_pydict()

    def scan(self, *columns: str) -> Iterator[pa.Table]:
        """The selected rows in the table's order, a slice at a time."""
        selected = np.zeros(len(self.table), dtype=bool)
        selected[self.rows] = True
        table = self.table.data.table.select(columns)
        for start in range(0, len(table), SCAN_ROWS):
            yield table.slice(start, SCAN_ROWS).filter(selected[start : start + SCAN_ROWS])

    def digest(self) -> str:
        """Changes with the text or the answers, but not when files are only copied or touched."""
        digest = hashlib.sha256(self.photo_of[self.rows].tobytes())
        for part in self.scan("text", "answers"):
            for column in (part["text"], pc.list_flatten(part["answers"])):
                digest.update("\n".join(column.to_pylist()).encode())
        return digest.hexdigest()[:32]
