"""Any `datasets` data set with an image column, and a question or a caption column."""

import hashlib
from collections import Counter
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from ..errors import InputError, naming
from ..metrics.vqa import vqa_accuracy
from .files import cache_root, replacing
from .photo_ids import file_digest, photo_id
from .schema import Locate, Row, Source, make_row, text_of


def stored_photo(image: Mapping[str, Any]) -> str:
    """A file for an undecoded `datasets.Image`. Embedded photos are written to the cache, once each."""
    if not image.get("bytes"):
        return str(image["path"])
    path = cache_root() / "photos" / hashlib.sha256(image["bytes"]).hexdigest()[:32]
    if not path.exists():
        with replacing(path) as partial:
            partial.write_bytes(image["bytes"])
    return str(path)


def identify(name: str | None, file: str) -> str:
    """COCO's file names are unmistakable. Any other photo is known by its content."""
    by_name = photo_id(Path(name or "").name)
    return (
        by_name
        if Path(name or "").name.startswith("COCO_") and by_name.startswith("coco:")
        else f"content:{file_digest(file)}"
    )


def open_dataset(source: Source) -> Any:
    import datasets  # slow to import, and scoring does not need it

    if any((source.file / marker).exists() for marker in ("state.json", "dataset_dict.json")):
        dataset = datasets.load_from_disk(str(source.file))
    else:
        dataset = datasets.load_dataset(str(source.file))
    if isinstance(dataset, datasets.DatasetDict):
        if source.split not in dataset:
            raise InputError(f"{source.file} has no split {source.split!r}, only {', '.join(dataset)}")
        dataset = dataset[source.split]
    for name, column in (source.columns or {}).items():
        with naming(str(source.file)):
            dataset = dataset.remove_columns([name] if name in dataset.column_names and name != column else [])
            dataset = dataset if name == column else dataset.rename_column(column, name)
    if "image" not in dataset.column_names or not {"question", "caption"} & set(dataset.column_names):
        raise InputError(f"{source.file} needs 'image', and 'question' or 'caption'; it has {dataset.column_names}")
    if "question" in dataset.column_names and "answer" not in dataset.column_names and source.split == "train":
        raise InputError(f"{source.file} has no 'answer'; name one of {dataset.column_names} in the source's columns")
    return dataset.cast_column("image", datasets.Image(decode=False))


def _answers(value: Any, feature: Any) -> dict[str, float]:
    """One answer, a class label, or several people's answers."""
    if value is None:
        return {}
    if not isinstance(value, list):
        return {text_of(feature.int2str(value) if hasattr(feature, "int2str") else value, "answer"): 1.0}
    people = [text_of(item["answer"] if isinstance(item, dict) else item, "answer") for item in value]
    return {a: vqa_accuracy(a, people) if len(people) > 3 else 1.0 for a, _ in Counter(people).most_common()}


def rows(source: Source, _: Locate) -> Iterator[Row]:
    dataset = open_dataset(source)
    for index, record in enumerate(dataset):
        with naming(f"{source.file}, row {index}"):
            name, file = record.get("id", index), stored_photo(record["image"])
            if "question" in record:
                answers = _answers(record.get("answer"), dataset.features.get("answer"))
                found = [make_row(name, file, record["question"], answers, str)]
            else:
                captions = record["caption"] if isinstance(record["caption"], list) else [record["caption"]]
                found = [make_row(f"{name}_{n}", file, text, None, str) for n, text in enumerate(captions)]
            photo = identify(record["image"]["path"], file)
        for row in found:
            row["photo"] = photo
            yield row
