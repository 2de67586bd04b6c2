"""Publish a checkpoint to the Hugging Face Hub, and optionally the demo and the metric as Spaces.

    python hub_upload.py runs/gqa --repo_id OWNER/NAME --dry_run
    python hub_upload.py starter --repo_id OWNER/capsvl --public --demo_space OWNER/capsvl-demo

Repositories are private unless --public is given. Log in first with `hf auth login`. See docs/publishing.md.
"""

import argparse
import tempfile
from importlib.util import find_spec
from pathlib import Path

from huggingface_hub.utils import validate_repo_id

from capsvl import STARTER_CHECKPOINT
from capsvl.errors import InputError, exit_on_bad_input, naming
from capsvl.hub.model_folder import stage_model
from capsvl.hub.spaces import stage_demo, stage_metric
from capsvl.hub.upload import files_in, upload

CARDS = Path(__file__).resolve().parent / "model_cards"


def parse_arguments(argv: list[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter, allow_abbrev=False
    )
    add = parser.add_argument
    add("checkpoint", type=Path, help="a run's output folder, or `starter`")
    add("--repo_id", required=True, metavar="OWNER/NAME")
    add("--public", action="store_true")
    add("--dry_run", action="store_true", help="list the files and print the card, and send nothing")
    add("--dataset", default="the run's evaluation split", help="what the card calls the data behind its results")
    add("--license", help="the weights' licence, as a Hub identifier such as apache-2.0")
    add("--backbone", help="the backbone's Hub id, if the checkpoint names a local folder")
    add("--demo_space", metavar="OWNER/NAME", help="also publish the demo, running this model")
    add("--metric_space", metavar="OWNER/capsvl_grounding", help="also publish the metric")
    args = parser.parse_args(argv)
    for name in filter(None, (args.repo_id, args.demo_space, args.metric_space)):
        with naming(name):
            validate_repo_id(name)
            if "/" not in name:
                raise InputError("expected OWNER/NAME")
    if (args.demo_space or args.metric_space) and not find_spec("gradio"):
        raise InputError('a Space is pinned to the installed Gradio: run pip install ".[demo]"')
    if str(args.checkpoint) == "starter" and not args.checkpoint.exists():
        args.checkpoint = Path(STARTER_CHECKPOINT)
    return args


def main(argv: list[str] | None = None) -> None:
    args = parse_arguments(argv)
    with tempfile.TemporaryDirectory() as name:
        model, demo, metric = (Path(name, part) for part in ("model", "demo", "metric"))
        stage_model(args.checkpoint, model, args.repo_id, CARDS, args.dataset, args.license, args.backbone)
        staged = [(model, args.repo_id, "model")]
        if args.demo_space:
            stage_demo(demo, args.repo_id)
            staged.append((demo, args.demo_space, "space"))
        if args.metric_space:
            stage_metric(metric, args.metric_space.split("/")[1])
            staged.append((metric, args.metric_space, "space"))

        for folder, repo_id, repo_type in staged:
            if args.dry_run:
                print(f"Would upload to the {'public' if args.public else 'private'} {repo_type} {repo_id}:")
                print("".join(f"{path.stat().st_size:>14,}  {file}\n" for file, path in files_in(folder).items()))
            else:
                print(f"Uploaded {upload(folder, repo_id, repo_type, args.public)}")
        if args.dry_run:
            print((model / "README.md").read_text(encoding="utf-8"))


if __name__ == "__main__":
    with exit_on_bad_input():
        main()
