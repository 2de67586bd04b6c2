"""Sources to a `datasets.Dataset`, which lives on disk however many rows it has."""

import hashlib
from collections.abc import Iterator, Sequence
from pathlib import Path

import datasets
from datasets.exceptions import DatasetGenerationError

from .. import __version__
from ..errors import InputError
from .files import cache_root
from .hf_datasets import open_dataset
from .photo_ids import PhotoFolder
from .schema import Locate, Row, Source
from .sources import READERS

FEATURES = datasets.Features(
    {
        **dict.fromkeys(["id", "photo", "image", "text"], datasets.Value("string")),
        "is_question": datasets.Value("bool"),
        "answers": datasets.List(datasets.Value("string")),
        "scores": datasets.List(datasets.Value("float32")),
    }
)


def _stamp(source: Source) -> object:
    """Changes with any file that the source's reader might open."""
    if source.format == "datasets":
        return open_dataset(source)._fingerprint
    if source.format == "table":  # its photos are known by their content, which a file's stamp does not cover
        return list(READERS["table"](source, str))
    files = [source.file, *source.file.glob("*.json")]
    if source.format == "vqa":
        files += [
            *source.file.parent.glob("*annotations.json"),
            *source.file.parent.parent.glob("[Aa]nnotations/*.json"),
        ]
    stats = [(path.resolve(), path.stat()) for path in sorted(files)]
    return [(path, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns) for path, stat in stats]


def load_source(source: Source, locate: Locate | None = None) -> datasets.Dataset:
    """Read one source, or reuse the table made from the same files before.

    `locate` finds the photos; by default they are looked for beside the file. `str` leaves them unlocated.
    """
    if source.images is not None and (locate is None or isinstance(locate, PhotoFolder)):
        locate = PhotoFolder([source.images])
    locate = locate or PhotoFolder.of(source.file.parent)
    inputs = (__version__, source, _stamp(source), getattr(locate, "index", None))

    def generate() -> Iterator[Row]:
        empty = True
        for row in READERS[source.format](source, locate):
            empty = False
            yield row
        if empty:
            raise InputError(f"{source.file} has no rows for the split {source.split!r}")

    try:
        return datasets.Dataset.from_generator(
            generate,
            FEATURES,
            cache_dir=str(cache_root() / "rows"),
            fingerprint=hashlib.sha256(repr(inputs).encode()).hexdigest()[:32],
        )
    except DatasetGenerationError as error:
        raise error.__cause__ or error from None


def load_sources(sources: Sequence[Source], locate: Locate | None = None) -> datasets.Dataset:
    return datasets.concatenate_datasets([load_source(source, locate) for source in sources])


def read(format: str, file: str | Path, images: str | Path | None = None, **options: object) -> datasets.Dataset:
    """Read a file in any of the formats of `READERS`. `options` are `Source`'s `split` and `columns`."""
    if format not in READERS:
        raise InputError(f"unknown format {format!r}; choose from {', '.join(READERS)}")
    return load_source(Source(format, Path(file), images=Path(images) if images else None, **options))  # type: ignore[arg-type]
