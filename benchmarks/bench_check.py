"""opvet check beside OpInfo-style tests and gradcheck.

usage: bench_check.py [SEEDS]    how many seeds to score the corpus on, 10 by default
"""

import re
import statistics
import subprocess
import sys
import time
from pathlib import Path

import torch
from measure import OPVET, compare, measure

import opvet

CORPUS = Path(__file__).parent.parent / "tests/corpus"


def last_line(script, *arguments):
    command = [sys.executable, CORPUS / script, *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True)
    # A scorer may exit 1 for a miss, as the peer's does, and still has a score to print.
    if done.returncode not in (0, 1) or "Traceback" in done.stderr:
        sys.exit(f"{script} exited with {done.returncode}:\n{done.stderr}")
    line = done.stdout.splitlines()[-1]
    print(f"  {script} {' '.join(map(str, arguments))}: {line}", flush=True)
    return float(re.search(r"([\d.]+) s\b", line)[1])


def corpus(seeds):
    peer = last_line("peers.py", "kernels_open", 4)
    ours = [last_line("score.py", "kernels_open", seed) for seed in range(seeds)]
    compare("corpus, slowest seed", max(ours), "OpInfo's reference inputs and gradcheck", peer, 2)


def depth():
    for module in ("deep_open", "deep_blind"):
        for judge in ("twice", "opvet"):
            last_line("deep_score.py", module, judge)


def cpu_seconds(action, repeats):
    def once():
        start = time.process_time()
        action()
        return time.process_time() - start

    return statistics.median(once() for _ in range(repeats))


def softmax_gradient():
    torch.set_num_threads(1)
    x = torch.randn(64, 64, dtype=torch.float64, requires_grad=True)
    upstream = torch.randn_like(x)

    def softmax(x):
        return x.softmax(-1)

    def ours(reference, error=0.0):
        result = softmax(x)
        (gradient,) = torch.autograd.grad(result, x, upstream)
        gradient[17, 3] *= 1 + error
        opvet.assert_matches(reference, x, result, upstream=upstream, gradients=gradient)

    peer = cpu_seconds(lambda: torch.autograd.gradcheck(softmax, x), 3)
    for name, reference in (("catalogue", "softmax"), ("PyTorch", softmax)):
        seconds = cpu_seconds(lambda reference=reference: ours(reference), 21)
        compare(f"64x64 softmax gradient, {name} reference", seconds, "gradcheck", peer, 100)
        try:
            ours(reference, 1e-9)
        except AssertionError as error:
            print(f"  one element off by a part in 10^9 is caught: {str(error)[:70]}")
        else:
            sys.exit("MISSED: one wrong element was not caught")


def commands():
    cpu = measure([OPVET, "--help"], repeats=11).cpu
    print(
        f"opvet --help: {cpu * 1000:.0f} ms of CPU (target 100, {'met' if cpu < 0.1 else 'MISSED'})"
    )
    cost = measure([OPVET, "check", "--backend", "torch", "--dtype", "all"], codes=(0, 1))
    print(f"the catalogue on PyTorch, all dtypes: {cost.wall:.1f} s, {cost.cpu:.1f} s of CPU")


if __name__ == "__main__":
    corpus(int(sys.argv[1]) if sys.argv[1:] else 10)
    depth()
    softmax_gradient()
    commands()
