"""Our speed as a ratio to each peer's, with the sides alternated in one run, and their peak memory.

    python benchmarks/speed.py GQA [--only answers predict] [--rounds 5]

GQA is a folder with images/ and val_balanced_questions.json. Models of the paper's size have random weights.
"""

import argparse
import statistics
import subprocess
from functools import partial
from pathlib import Path

from alternate import alternate, run_measured

HEADER = "| Work | Beside | Ours, a second | Theirs | Ratio | Our peak GB | Theirs |\n" + "| --- " * 7 + "|"
IMPORTS = "import torch; from transformers import AutoModel, AutoTokenizer, Dinov2Model"


def row(work, beside, rates, memories):
    cells = [*(f"{rate:.3g}" for rate in rates), f"{rates[0] / rates[1]:.2f}", *(f"{size:.1f}" for size in memories)]
    print(f"| {' | '.join([work, beside, *cells])} |", flush=True)


def compare(ours, peers, rounds):
    results = alternate(ours | peers, rounds)
    for work in ours:
        for peer in peers:
            row(work, peer, *zip(results[work], results[peer], strict=True))
    return results


def start_up(args):
    """Whole commands. It runs first, while this process is still small."""
    photo = min((args.data_dir / "images").glob("*.jpg"))
    commands = [("-m", "capsvl", "ask", photo, "What is this?"), ("-c", IMPORTS), ("-m", "capsvl", "--help")]
    runs = [[run_measured(*c, stdout=subprocess.DEVNULL) for c in commands] for _ in range(args.rounds + 1)][1:]
    ask, imports, usage = (statistics.median(seconds for seconds, _ in times) for times in zip(*runs, strict=True))
    memories = [used.ru_maxrss / 2**20 for _, used in runs[-1][:2]]
    row("`capsvl ask`, from start to answer", "importing torch and the model classes", (1 / ask, 1 / imports), memories)
    return f"`capsvl ask` takes {ask:.1f} s, {ask / imports:.2f} times the imports, and `capsvl --help` {usage:.2f} s."


class Comparisons:
    def __init__(self, args):
        import torch
        import workloads

        self.data, self.rounds, self.w = args.data_dir, args.rounds, workloads
        self.dtype = workloads.native_dtype(workloads.DEVICE)
        self.dtypes = {str(d).removeprefix("torch."): d for d in (torch.float32, self.dtype)}

    def peers(self, name, prepare, *args, **options):
        return {f"{name}, {n}": partial(prepare, self.data, *args, d, **options) for n, d in self.dtypes.items()}

    def answers(self):
        from capsvl.packed_layers import can_pack

        work, ours = (
            "answers with maps, 13 questions a photo",
            partial(self.w.our_answers, self.data, 8, 13, self.dtype),
        )
        peers = self.peers("LXMERT", self.w.lxmert_answers, 8, 13)
        int8 = {"the same in int8": partial(ours, int8=True)} if can_pack(self.w.DEVICE, self.dtype) else {}
        rate = compare({work: ours} | int8, peers, self.rounds)[work].rate
        peak = alternate({"": partial(self.w.matrix_products, self.dtype)}, self.rounds)[""].rate
        reached = rate * self.w.our_operations(self.data, 8, 13)
        return f"Answering does {reached / 1e9:.0f} GFLOP/s: {reached / peak:.0%} of the peak, {peak / 1e9:.0f}."

    def one_question(self):
        ours = {"one question": partial(self.w.our_answers, self.data, 1, 1, self.dtype, repeats=10)}
        compare(ours, self.peers("LXMERT", self.w.lxmert_answers, 1, 1, repeats=10), self.rounds)

    def finetuning(self):
        ours = {"fine-tuning steps, 32 questions on 8 photos": partial(self.w.our_step, self.data, self.dtype)}
        compare(ours, self.peers("LXMERT", self.w.lxmert_step), self.rounds)

    def predict(self):
        ours = {"`capsvl predict`, photos with 5 questions": partial(self.w.our_predict, self.data, 100)}
        compare(ours, self.peers("BLIP with Grad-CAM", self.w.blip_predict, 3), self.rounds)

    def features(self):
        for name, backbone in (("ResNet-50", "microsoft/resnet-50"), ("DINOv2-small", "facebook/dinov2-small")):
            ours = {f"{name} features, photos": partial(self.w.our_features, self.data, 64, backbone, self.dtype)}
            compare(ours, self.peers("the stock path", self.w.stock_features, 32, backbone), self.rounds)

    def captions(self):
        for preset in ("small", "paper"):
            step = partial(self.w.caption_step, self.data, preset)
            ours = {f"caption steps that choose, {preset}": partial(step, True)}
            compare(ours, {"steps on all five captions": partial(step, False)}, self.rounds)
        for decoding in ("greedy", "beam"):
            decode = partial(self.w.caption_decoding, self.data, decoding)
            ours = {f"{decoding} decoding, questions, 32 at once": partial(decode, 32)}
            compare(ours, {"one at a time": partial(decode, 1)}, self.rounds)


def main():
    names = ["answers", "one_question", "finetuning", "predict", "features", "captions"]
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data_dir", type=Path)
    parser.add_argument("--only", nargs="+", choices=["start_up", *names, "pretraining"])
    parser.add_argument("--rounds", type=int, default=5)
    args = parser.parse_args()
    wanted = set(args.only or ["start_up", *names, "pretraining"])

    print(HEADER)
    notes = [start_up(args) if "start_up" in wanted else None]
    notes += [getattr(Comparisons(args), name)() for name in names if name in wanted]
    print("", *filter(None, notes), "", sep="\n")
    if "pretraining" in wanted:
        print("| Pretraining | Forward and backward, s | The loader and Trainer add | The optimiser adds |")
        print("| --- " * 4 + "|", flush=True)
        for size in (("small", 64, 60), ("paper", 128, 6)):
            run_measured(Path(__file__).with_name("trainer_overhead.py"), args.data_dir, *size)


if __name__ == "__main__":
    main()
