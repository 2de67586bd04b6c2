"""The scripts as users start them: in their own processes, one or two of them."""

import os
import random
import signal
import socket
import subprocess
import sys
import time

import pytest
import torch
from conftest import ROOT, read_json, read_lines
from safetensors.torch import load_file

pytestmark = pytest.mark.slow


def start(script, *flags, processes=1):
    launcher, environment = ["accelerate.commands.launch"], dict(os.environ)
    if processes > 1:
        with socket.create_server(("127.0.0.1", 0)) as probe:
            port = probe.getsockname()[1]
        launcher = [
            "torch.distributed.run",
            f"--nproc_per_node={processes}",
            "--master_addr=127.0.0.1",
            f"--master_port={port}",
        ]
        environment |= {"ACCELERATE_USE_CPU": "1", "GLOO_SOCKET_IFNAME": "lo"}
    command = [sys.executable, "-m", *launcher, ROOT / "examples" / script, "--disable_tqdm", "true", *flags]
    return subprocess.Popen(list(map(str, command)), env=environment, start_new_session=True)


def assert_same_weights(first, second, atol):
    torch.testing.assert_close(
        *(load_file(folder / "model.safetensors") for folder in (first, second)), atol=atol, rtol=0
    )


@pytest.mark.parametrize("script", ["run_gqa.py", "run_pretraining.py", "run_captions.py"])
def test_two_processes_give_one_processs_losses_and_metrics(script, scenes, tiny_flags, tmp_path):
    flags = [*tiny_flags, "--data_dir", scenes, "--use_cpu", "--bf16", "false", "--max_steps", 8, "--logging_steps", 1]
    flags += ["--per_device_eval_batch_size", 7, "--optim", "sgd", "--learning_rate", 0.02]

    runs = {
        "one": (1, ["--per_device_train_batch_size", 48]),
        "two": (2, ["--per_device_train_batch_size", 12, "--gradient_accumulation_steps", 2]),
    }
    for name, (processes, batch) in runs.items():
        folders = ["--output_dir", tmp_path / name, "--cache_dir", tmp_path / f"{name}-cache"]
        assert start(script, *flags, *batch, *folders, processes=processes).wait(600) == 0

    def losses(name):
        entries = read_json(tmp_path / name / "log_history.json")
        return [entry[key] for entry in entries for key in sorted(entry) if key.endswith("loss")]

    assert losses("two") == pytest.approx(losses("one"), abs=1e-3)
    assert read_json(tmp_path / "two/results.json") == pytest.approx(read_json(tmp_path / "one/results.json"), abs=1e-3)
    assert_same_weights(tmp_path / "one", tmp_path / "two", atol=1e-3)
    one, two = (sorted(path.name for path in (tmp_path / f"{name}-cache").rglob("*.npy")) for name in runs)
    assert one == two and len(one) >= 30
    if script != "run_pretraining.py":
        ids = [line["id"] for line in read_lines(tmp_path / "two/predictions.jsonl")]
        assert ids == list(read_json(scenes / "val_balanced_questions.json"))


def test_a_run_killed_at_any_moment_resumes_to_the_same_weights(scenes, tiny_flags, tmp_path):
    flags = [
        *tiny_flags,
        "--data_dir",
        scenes,
        "--max_steps",
        40,
        "--save_steps",
        1,
        "--config",
        "{hidden_dropout_prob: 0.1}",
    ]
    assert start("run_pretraining.py", *flags, "--output_dir", tmp_path / "whole").wait(600) == 0
    rng, out = random.Random(0), tmp_path / "killed"
    for moment in ("stage1/checkpoint-24", "checkpoint-7"):  # each appears as its saving begins
        process = start("run_pretraining.py", *flags, "--output_dir", out)
        while not (out / moment).exists():
            assert process.poll() is None
            time.sleep(0.001)
        time.sleep(rng.random() / 100)
        os.killpg(process.pid, signal.SIGKILL)
        process.wait()
    assert not (out / "results.json").exists()
    assert start("run_pretraining.py", *flags, "--output_dir", out).wait(600) == 0
    assert_same_weights(tmp_path / "whole", out, atol=0)


@pytest.mark.parametrize("name", ["gqa", "captions"])
def test_with_no_arguments_the_model_learns_the_scenes(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert start(f"run_{name}.py").wait(1200) == 0
    results = read_json(tmp_path / f"runs/{name}/results.json")
    assert results["accuracy"] >= results["prior_accuracy"] + 0.25
