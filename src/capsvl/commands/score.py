"""`capsvl score`: any model's predictions against a data folder."""

import sys
from argparse import Namespace
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from ..data import gqa, human_maps, vqa
from ..data.files import json_items, json_lines, json_starts_with_list, write_json
from ..data.photo_ids import PhotoFolder
from ..data.sources import LAYOUTS, question_files, read_references, require_split
from ..errors import InputError, naming
from ..metrics import score_predictions
from ..score_tables import format_scores

SUBMISSION_KEYS = {"questionid": "id", "question_id": "id", "prediction": "answer"}


def read_predictions(path: Path) -> Iterator[dict[str, Any]]:
    """JSON Lines, or a JSON list such as either server's submission file."""
    for record in (record for _, record in json_items(path)) if json_starts_with_list(path) else json_lines(path):
        with naming(str(path)):
            names = [key.strip().lower() for key in record]
            if "prediction" in names:  # then an "answer" beside it is the truth, which must not be scored
                names = ["truth" if name == "answer" else name for name in names]
            yield {SUBMISSION_KEYS.get(name, name): value for name, value in zip(names, record.values(), strict=True)}


def run(args: Namespace) -> int:
    layouts = ["vqa_v1"] if args.hat_dir else ["vqa_v2"] if args.vqa_x_dir else list(LAYOUTS)
    source = require_split(question_files(args.data_dir, [args.layout] if args.layout else layouts), args.split)
    output = args.output or (args.report.with_suffix(".json") if args.report else None)
    for path in filter(None, (output, args.report, args.submission)):
        if path.resolve() in (args.predictions.resolve(), source.file.resolve()):
            raise InputError(f"writing {path} would replace an input; choose another name")
    if output and not args.output and output.exists() and b'"examples"' not in output.read_bytes():
        raise InputError(f"the scores would replace {output}, which holds something else; choose a name with --output")

    references = read_references(source)
    human_maps.attach(references, args.hat_dir, args.vqa_x_dir)
    if args.only_human_maps:
        references = human_maps.only_mapped(references)
    try:
        predictions = read_predictions(args.predictions)
        scores = score_predictions(predictions, references, args.protocol, args.objects, args.random, args.seed)
    except InputError as error:
        prefix = "" if str(error).startswith(str(args.predictions)) else f"{args.predictions}: "
        raise InputError(f"{prefix}{error}") from error
    print(format_scores(scores))

    if output:
        write_json(output, scores)
    if args.submission:
        with naming(f"{args.predictions} cannot be submitted"):
            (gqa if source.format == "gqa" else vqa).write_submission(
                args.submission, read_predictions(args.predictions)
            )
    if args.report:
        from ..report.page import write_report

        locate, capsules = PhotoFolder.of(args.data_dir), []
        # The example scripts leave their predictions beside the checkpoint that made them.
        beside = args.predictions.parent / "processor_config.json"
        is_ours = beside.is_file() and b"CapsVLProcessor" in beside.read_bytes()
        if args.model or (is_ours and locate.index and b'"gqa_spatial"' not in beside.read_bytes()):
            from ..report.capsule_gallery import capsule_gallery

            photos = {locate(str(reference.photo)) for reference in references.values()}
            capsules = capsule_gallery(args.model or str(beside.parent), list(photos), args.backbone)
        name = "/".join(args.predictions.resolve().parts[-2:])
        title = f"{name} on {args.data_dir.resolve().name} {args.split}"
        write_report(args.report, title, scores, read_predictions(args.predictions), references, locate, capsules)
    for path in filter(None, (output, args.submission, args.report)):
        print(f"Wrote {path}", file=sys.stderr)
    return 0
