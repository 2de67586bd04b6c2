"""Our speed as a ratio to a peer's, with the two sides alternated in one run.

python benchmarks/speed.py PHOTO_FOLDER [--photos 16] [--rounds 3]
"""

import argparse
import statistics
import time
from pathlib import Path

import torch
from PIL import Image
from transformers import AutoImageProcessor, AutoModel

from capsvl import STARTER_CHECKPOINT, CapsVLImageProcessor
from capsvl.blip import Blip
from capsvl.hardware import best_device, keep_freed_memory, native_dtype
from capsvl.photos import open_photo
from capsvl.predictor import Predictor
from capsvl.streaming import answer_stream

QUESTIONS = [
    "What is the person holding?",
    "What color is the shirt?",
    "Is there a dog in the picture?",
    "Which kind of furniture is to the left of the window?",
    "Where was this taken?",
]


def compare(title, sides, paths, rounds):
    """`sides` maps names to functions of the photos. Ours is first."""
    seconds = {name: [] for name in sides}
    for work in sides.values():
        work(paths[:2])
    for _ in range(rounds):
        for name, work in sides.items():
            start = time.perf_counter()
            work(paths)
            seconds[name].append(time.perf_counter() - start)
    print(title)
    ours = statistics.median(seconds["capsvl"])
    for name, times in seconds.items():
        taken = statistics.median(times)
        print(f"  {name:34}{len(paths) / taken:7.2f} photos a second{taken / ours:7.1f} times our time")


def answering(device):
    predictor = Predictor.load(STARTER_CHECKPOINT)

    def ours(paths):
        return [
            result.record("")
            for _, result in answer_stream(predictor, enumerate((p, q) for p in paths for q in QUESTIONS))
        ]

    def peer(dtype):
        blip = Blip(dtype=dtype, device=device)
        return lambda paths: [
            blip.answer_with_grad_cam(blip.encode_photos([open_photo(p)])[0], QUESTIONS)[1].cpu() for p in paths
        ]

    return {"capsvl": ours} | {
        f"BLIP with Grad-CAM, {str(d)[6:]}": peer(d) for d in dict.fromkeys([torch.float32, native_dtype(device)])
    }


def extracting(device):
    ours = CapsVLImageProcessor().to(device, native_dtype(device))
    processor, model = (
        AutoImageProcessor.from_pretrained(ours.backbone),
        AutoModel.from_pretrained(ours.backbone).to(device),
    )

    @torch.no_grad()
    def stock(paths):
        for start in range(0, len(paths), 8):
            photos = [Image.open(path).convert("RGB") for path in paths[start : start + 8]]
            model(**processor(photos, return_tensors="pt").to(device)).last_hidden_state.cpu()

    return {"capsvl": ours, "the stock processor and backbone": stock}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--photos", type=int, default=16)
    parser.add_argument("--rounds", type=int, default=3)
    args = parser.parse_args()
    paths, device = sorted(args.folder.glob("*.jpg"))[: args.photos], best_device()
    keep_freed_memory()  # for both sides
    compare("Answers with maps from JPEG files, five questions a photo", answering(device), paths, args.rounds)
    compare("ResNet-50 features from JPEG files", extracting(device), paths, args.rounds)


if __name__ == "__main__":
    main()
