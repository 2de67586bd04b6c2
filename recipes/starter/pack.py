"""Average the two phases' weights, and store them in half precision. The checkpoint still loads as float32."""

import argparse
import shutil
from pathlib import Path

from safetensors.torch import load_file, save_file

from capsvl.hub.model_folder import JSON_FILES


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("first_phase", "second_phase", "output"):
        parser.add_argument(name, type=Path)
    args = parser.parse_args(argv)
    args.output.mkdir(parents=True)
    for name in (*JSON_FILES, "tokenizer.json", "trained_photos.json"):
        shutil.copy(args.second_phase / name, args.output)
    first, weights = (load_file(run / "model.safetensors") for run in (args.first_phase, args.second_phase))
    for name, tensor in weights.items():
        if tensor.is_floating_point():
            tensor[: len(first[name])].lerp_(first[name], 0.5)  # the second phase's new answers come last
            weights[name] = tensor.half()
    save_file(weights, args.output / "model.safetensors", metadata={"format": "pt"})


if __name__ == "__main__":
    main()
