"""Peak memory of `run_pretraining.py` on as many generated pairs as the paper's, with a tiny model and backbone.

python benchmarks/pretraining_memory.py [--pairs 7500000] [--photos 180000]
"""

import argparse
import json
import random
import sys
import tempfile
from pathlib import Path

from alternate import run_measured

WORDS = "a the man dog table red small on near holding street plate two standing large window is what color".split()
SCRIPT = Path(__file__).parents[1] / "examples/run_pretraining.py"


def generate(folder, pairs, photos):
    """LXMERT's layout: 55% captions and 45% questions. The photos are links to 100 files, to spare the disk."""
    from transformers import ResNetConfig, ResNetModel

    from capsvl.data.scenes import generate_scenes

    ResNetModel(ResNetConfig(embedding_size=8, hidden_sizes=[8] * 4, depths=[1] * 4)).save_pretrained(folder / "net")
    (folder / "net/preprocessor_config.json").write_text(json.dumps({"image_mean": [0.5] * 3, "image_std": [0.5] * 3}))
    originals = sorted((generate_scenes(folder / "scenes", 100) / "images").iterdir())
    (folder / "images").mkdir()
    rng = random.Random(0)
    with (folder / "lxmert_generated_train.json").open("w") as file:
        for photo in range(photos):
            name, count = f"COCO_train2014_{photo:012d}", pairs // photos + (photo < pairs % photos)
            (folder / f"images/{name}.jpg").hardlink_to(originals[photo % 100])
            texts, split = [" ".join(rng.choices(WORDS, k=10)) for _ in range(count)], count * 55 // 100
            labels = [{f"answer {rng.randrange(9000)}": 1.0} for _ in texts[split:]]
            record = {"img_id": name, "sentf": {"c": texts[:split], "q": texts[split:]}, "labelf": {"q": labels}}
            file.write(("," if photo else "[") + json.dumps(record))
        file.write("]")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--pairs", type=int, default=7_500_000)
    parser.add_argument("--photos", type=int, default=180_000)
    parser.add_argument("--generate", type=Path, help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.generate:
        return generate(args.generate, args.pairs, args.photos)

    with tempfile.TemporaryDirectory() as name:
        # In its own process, since a child's peak memory starts from its parent's.
        run_measured(__file__, *sys.argv[1:], "--generate", name)
        flags = f"--preset tiny --stage 1 --max_steps 50 --max_validation_rows 500 --data_dir {name} "
        flags += f"--backbone {name}/net --image_size 64 --cache_dir {name}/cache --output_dir {name}/out"
        seconds, usage = run_measured(SCRIPT, *flags.split())
    print(f"{args.pairs:,} pairs: peak {usage.ru_maxrss / 2**20:.2f} GB, mapped files included")
    print(f"{seconds:.0f} s, of which {usage.ru_utime + usage.ru_stime:.0f} s on a core")


if __name__ == "__main__":
    main()
