"""Read JSON as a stream, and write files whole or not at all."""

import codecs
import json
import os
import uuid
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import ijson

from ..errors import InputError, naming


def cache_root() -> Path:
    return Path(
        os.environ.get("CAPSVL_CACHE") or Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "capsvl"
    )


def _stream(parse: Callable[..., Iterator[Any]], path: Path, prefix: str, expected: str) -> Iterator[Any]:
    empty = True
    with path.open("rb") as file:
        file.seek(3 if file.read(3) == codecs.BOM_UTF8 else 0)
        try:
            for item in parse(file, prefix, use_float=True):
                empty = False
                yield item
        except (ijson.JSONError, UnicodeDecodeError) as error:
            raise InputError(f"{path} is not valid JSON in UTF-8: {' '.join(str(error).split())[:200]}") from error
    if empty:
        raise InputError(f"{path} has no records; expected {expected}")


def json_items(path: Path, field: str = "") -> Iterator[tuple[str, Any]]:
    """Each item of a file's top-level list, or of its list `field`, with a name for messages."""
    prefix, expected = (f"{field}.item", f"a list named {field!r}") if field else ("item", "a list")
    for index, item in enumerate(_stream(ijson.items, path, prefix, expected)):
        yield f"{path}, {field or 'record'}[{index}]", item


def json_pairs(path: Path) -> Iterator[tuple[str, Any]]:
    """Each key and value of a file's top-level object."""
    return _stream(ijson.kvitems, path, "", "an object with a record for each id")


def json_starts_with_list(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(1024).lstrip(codecs.BOM_UTF8 + b" \t\r\n").startswith(b"[")


def text_lines(path: Path) -> Iterator[str]:
    try:
        with path.open(encoding="utf-8-sig", newline="") as file:
            yield from file
    except UnicodeDecodeError as error:
        raise InputError(f"{path} is not UTF-8 text; save it as UTF-8 ({error.reason})") from error


def json_lines(path: Path) -> Iterator[dict[str, Any]]:
    for number, line in enumerate(text_lines(path), start=1):
        if line.strip():
            with naming(f"{path}, line {number}"):
                record = json.loads(line)
                if not isinstance(record, dict):
                    raise InputError("expected JSON Lines, with one object on each line")
            yield record


def finished_lines(path: Path) -> Iterator[dict[str, Any]]:
    """The records of a JSON Lines file that is appended to. A last line that a kill cut short is removed."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("a+b") as file:
        file.seek(0)
        file.truncate(sum(len(line) for line in file if line.endswith(b"\n")))
    return json_lines(path)


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a path to write, which replaces `path` only if the block ends well."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{uuid.uuid4().hex[:12]}.{path.name}")
    try:
        yield partial
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def write_json(path: Path, value: Any, indent: int | None = 2) -> None:
    with replacing(path) as partial:
        partial.write_text(json.dumps(value, indent=indent, allow_nan=False) + "\n", encoding="utf-8")


def write_json_lines(path: Path, records: Iterable[Any]) -> None:
    with replacing(path) as partial, partial.open("w", encoding="utf-8") as file:
        file.writelines(json.dumps(record) + "\n" for record in records)
