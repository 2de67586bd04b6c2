"""`capsvl ask`: questions about one photo."""

import json
from argparse import Namespace

from ..errors import InputError
from ..photos import open_photo

FIGURE_SUFFIXES = (".png", ".jpg", ".jpeg", ".webp", ".pdf", ".svg")


def run(args: Namespace) -> int:
    photo = open_photo(args.photo)
    if args.save and args.save.suffix.lower() not in FIGURE_SUFFIXES:
        raise InputError(f"--save {args.save} must end in one of {', '.join(FIGURE_SUFFIXES)}")
    if args.save and args.save.exists() and args.save.samefile(args.photo):
        raise InputError(f"--save {args.save} would replace the photo")
    from .loading import load_predictor  # only now, so that a mistyped name costs no wait

    predictions = load_predictor(args)(photo, args.questions)
    for number, prediction in enumerate(predictions):
        record = prediction.record(str(number))
        if args.json:
            print(json.dumps(record))
        else:
            boxes = " ".join(map(str, record["boxes"])) or "nowhere"
            print(f"{prediction.question}\n  {prediction.answer} ({prediction.score:.0%}), evidence at {boxes}")
            if prediction.caption is not None:
                print(f"  caption: {prediction.caption}")
    if args.save:
        from ..figures import Panel, save_panels

        save_panels([Panel(photo, p.question, p.answer, p.map, caption=p.caption) for p in predictions], args.save)
    return 0
