"""Bring your own model: BLIP-VQA with Grad-CAM, scored as CapsVL is.

    python examples/run_blip_gradcam.py --data_dir gqa --split val --output runs/blip/predictions.jsonl
    capsvl score runs/blip/predictions.jsonl --data_dir gqa --objects answer --report runs/blip/report.html

A model only has to write one JSON line for each question, with its `id`, and its `answer`, `map` or both.
"""

import argparse
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch
from scipy.ndimage import gaussian_filter
from tqdm.auto import tqdm

from capsvl.blip import BLIP_NAME, Blip
from capsvl.data.files import cache_root, write_json_lines
from capsvl.data.gqa import rows
from capsvl.data.photo_ids import PhotoFolder
from capsvl.data.scenes import generate_scenes
from capsvl.data.sources import question_files, require_split
from capsvl.errors import exit_on_bad_input
from capsvl.hardware import best_device, keep_freed_memory, native_dtype
from capsvl.photos import open_photo
from capsvl.predictor import rounded_map

QUESTIONS_AT_ONCE = 32


def predict(blip: Blip, by_photo: dict[str, list[Any]], args: argparse.Namespace) -> Iterator[dict[str, Any]]:
    for path, questions in tqdm(by_photo.items(), unit="photo"):
        photo = blip.encode_photos([open_photo(path)])[0]
        for start in range(0, len(questions), QUESTIONS_AT_ONCE):
            batch = questions[start : start + QUESTIONS_AT_ONCE]
            texts = [row["text"] for row in batch]
            if args.answers_only:
                answers = blip.decode(*blip.encode_questions(photo, texts))
                maps = [None] * len(batch)
            else:
                answers, grids = blip.answer_with_grad_cam(photo, texts, args.layer)
                maps = [rounded_map(gaussian_filter(grid, args.blur)).tolist() for grid in grids.cpu().numpy()]
            for row, answer, grid in zip(batch, answers, maps, strict=True):
                yield {"id": row["id"], "question": row["text"], "answer": answer.text, "map": grid}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--data_dir", type=Path, help="a folder laid out as GQA ships (default: generated scenes)")
    parser.add_argument("--split", default="val")
    parser.add_argument("--output", type=Path, default=Path("runs/blip/predictions.jsonl"))
    parser.add_argument("--model_name_or_path", default=BLIP_NAME)
    parser.add_argument("--layer", type=int, default=8, help="the question encoder's layer, counted from 0")
    parser.add_argument("--blur", type=float, default=1.5, help="in cells; raw Grad-CAM is a few scattered cells")
    parser.add_argument("--answers_only", action="store_true", help="skip the maps, for a split without boxes")
    parser.add_argument("--float32", action="store_true", help="even where bfloat16 is native")
    args = parser.parse_args()
    if args.output.exists():
        raise FileExistsError(f"{args.output} exists; choose another --output")

    data_dir = args.data_dir or generate_scenes(cache_root() / "scenes-for-blip", photos=50)
    by_photo = defaultdict(list)
    for row in rows(require_split(question_files(data_dir, ["gqa"]), args.split), PhotoFolder.of(data_dir)):
        by_photo[row["image"]].append(row)

    keep_freed_memory()
    device = best_device()
    blip = Blip(args.model_name_or_path, dtype=torch.float32 if args.float32 else native_dtype(device), device=device)
    write_json_lines(args.output, predict(blip, by_photo, args))
    print(f"Next: capsvl score {args.output} --data_dir {data_dir} --split {args.split}")


if __name__ == "__main__":
    with exit_on_bad_input():
        main()
