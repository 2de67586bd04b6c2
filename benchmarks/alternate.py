"""Time several sides of a comparison in turn, each in a process of its own, so that each has its own peak memory."""

import multiprocessing
import os
import re
import statistics
import subprocess
import sys
import time
from contextlib import ExitStack
from pathlib import Path
from typing import NamedTuple

_PROCESSES = multiprocessing.get_context("spawn")
WARM_UP = 2  # rounds: a training step's heap still grows in its second


class Result(NamedTuple):
    rate: float  # items a second: the median of the rounds
    gigabytes: float


def run_measured(*command, **options):
    """Run a Python command. Return its seconds and its resource usage, whose peak memory starts from this process's."""
    start = time.perf_counter()
    _, status, usage = os.wait4(subprocess.Popen([sys.executable, *map(str, command)], **options).pid, 0)
    if status:
        sys.exit(f"{command} failed")
    return time.perf_counter() - start, usage


def _serve(pipe, prepare):
    import torch
    import transformers

    from capsvl.hardware import keep_freed_memory

    keep_freed_memory()  # for every side, although it only comes with ours
    transformers.utils.logging.disable_progress_bar()
    transformers.utils.logging.set_verbosity_error()
    work = prepare()
    for _ in range(WARM_UP):
        work()
    pipe.send(None)
    while pipe.recv():
        start, items = time.perf_counter(), work()
        kilobytes = int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1])
        if torch.accelerator.is_available():
            torch.accelerator.synchronize()
            kilobytes = torch.accelerator.max_memory_allocated() / 1024
        pipe.send((items / (time.perf_counter() - start), kilobytes))


def alternate(sides, rounds):
    """`sides` maps names to functions that set up and return the work, which returns how many items it did."""
    pipes, seen = {}, {name: [] for name in sides}
    with ExitStack() as stack:
        for name, prepare in sides.items():
            pipes[name], theirs = _PROCESSES.Pipe()
            process = _PROCESSES.Process(target=_serve, args=(theirs, prepare))
            process.start()
            stack.callback(process.join)
            stack.callback(pipes[name].send, False)
            theirs.close()
            pipes[name].recv()
        for _ in range(rounds):
            for name, pipe in pipes.items():
                pipe.send(True)
                seen[name].append(pipe.recv())
    return {name: Result(statistics.median(r for r, _ in runs), runs[-1][1] / 2**20) for name, runs in seen.items()}
