"""`capsvl predict`: every row of a table, in order, carrying on after an interruption."""

import hashlib
import json
import sys
from argparse import Namespace
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Any

from tqdm.auto import tqdm

from .. import __version__
from ..data.files import finished_lines
from ..data.photo_ids import file_digest
from ..data.tables import Table, TableRow
from ..errors import InputError, naming


def _partial_file(args: Namespace) -> Path:
    """Lines gather in a file named after the table's content and the model, so only the same job resumes it."""
    files = [Path(args.model, name) for name in ("model.safetensors", "config.json")]
    model = [file_digest(path) for path in files if path.exists()] or args.model
    options = (__version__, args.readout, args.backbone, args.float32, args.int8)
    job = (file_digest(args.table), str(args.table.resolve()), model, *options)
    return args.output.with_name(f"{args.output.name}.{hashlib.sha256(repr(job).encode()).hexdigest()[:8]}.partial")


def _job(table: Table, row: TableRow) -> tuple[str, str] | InputError:
    try:
        with naming(row.where):
            return table.photo_and_question(row)
    except InputError as error:
        return error


def _lines(args: Namespace, table: Table, skip: int) -> Iterator[dict[str, Any]]:
    from ..streaming import answer_stream  # only now, so that a bad table costs no wait
    from .loading import load_predictor

    jobs = ((row, _job(table, row)) for row in islice(table, skip, None))
    for row, result in answer_stream(load_predictor(args), jobs):
        if isinstance(result, InputError):
            message = str(result) if str(result).startswith(row.where) else f"{row.where}: {result}"
            yield {"id": row.id, "question": str(row.cells.get("question") or ""), "error": message}
        else:
            yield result.record(row.id)


def run(args: Namespace) -> int:
    table = Table(args.table)
    count = sum(1 for _ in table)  # which also finds a broken file before any work is done
    if not count:
        raise InputError(f"{args.table} has no rows")
    if args.output.exists() and args.output.samefile(args.table):
        raise InputError(f"--output {args.output} would replace the table")
    if args.output.exists() and not args.overwrite:
        raise InputError(f"{args.output} exists; choose another --output, or pass --overwrite")

    partial, done, failed, first_error = _partial_file(args), 0, 0, None
    for line in finished_lines(partial):
        done, failed, first_error = done + 1, failed + ("error" in line), first_error or line.get("error")
    try:
        with partial.open("a", encoding="utf-8", buffering=1) as file:
            for line in tqdm(_lines(args, table, done), total=count, initial=done, unit="row"):
                file.write(json.dumps(line) + "\n")
                failed, first_error = failed + ("error" in line), first_error or line.get("error")
    finally:
        if not partial.stat().st_size:
            partial.unlink()
    partial.replace(args.output)
    if failed:
        print(
            f"error: {failed:,} of {count:,} rows failed, and have 'error' in {args.output}. The first: {first_error}",
            file=sys.stderr,
        )
    return int(failed > 0)
