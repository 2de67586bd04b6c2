"""Fine-tune CapsVL on VQA v1 or v2 with soft scores, then evaluate it and predict test-dev.

    accelerate launch examples/run_vqa.py                                   # generated scenes
    accelerate launch examples/run_vqa.py --data_dir vqa --output_dir out --vqa_x_dir masks/val
    accelerate launch examples/run_vqa.py --data_dir vqa --recipe recipes/paper/vqa_hat.yaml --hat_dir vqahat_val

Every option of transformers' Trainer applies too. See docs/training.md.
"""

import sys

from capsvl.errors import exit_on_bad_input
from capsvl.training.arguments import VqaArguments
from capsvl.training.finetuning import finetune
from capsvl.training.parsing import parse_arguments


def main(argv: list[str]) -> None:
    run, args, settings = parse_arguments(VqaArguments, argv)
    version = run.vqa_version or (1 if run.hat_dir else None)
    finetune("vqa", [f"vqa_v{version}"] if version else ["vqa_v2", "vqa_v1"], run, args, settings)


if __name__ == "__main__":
    with exit_on_bad_input():
        main(sys.argv[1:])
