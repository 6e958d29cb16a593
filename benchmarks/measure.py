"""Timing that all benchmarks share: whole processes, side by side, with the ratio printed."""

import compileall
import os
import statistics
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path

import opvet

# An installed package has its bytecode, as the peers do.
compileall.compile_dir(Path(opvet.__file__).parent, quiet=1)

BIN = Path(sys.executable).parent
OPVET = str(BIN / "opvet")


@dataclass
class Cost:
    cpu: float
    """User and system seconds, of the process and the children that it waited for."""
    wall: float
    megabytes: float


def measure(command, *, repeats=1, codes=(0,), **options):
    """Run a command with its output discarded, and return the median of each cost."""
    runs = []
    for _ in range(repeats):
        start = time.perf_counter()
        process = subprocess.Popen(
            list(map(str, command)), stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL, **options
        )
        _, status, usage = os.wait4(process.pid, 0)
        process.returncode = os.waitstatus_to_exitcode(status)
        if process.returncode not in codes:
            raise subprocess.CalledProcessError(process.returncode, command)
        wall = time.perf_counter() - start
        runs.append((usage.ru_utime + usage.ru_stime, wall, usage.ru_maxrss / 1024))
    return Cost(*map(statistics.median, zip(*runs, strict=True)))


def compare(job, ours, peer_name, peer, target, unit="s"):
    """Print how many times less opvet takes than the peer, beside the target."""
    ratio = peer / ours
    verdict = "met" if ratio >= target else "MISSED"
    print(
        f"{job}: opvet {ours:.3g} {unit}, {peer_name} {peer:.3g} {unit},"
        f" {ratio:.1f}x (target {target:g}x, {verdict})",
        flush=True,
    )
