"""opvet run beside ctest and pytest-xdist, and its scheduler against the lower bound."""

import heapq
import importlib.util
import json
import math
import random
import shutil
import statistics
import sys
import tempfile
from dataclasses import astuple
from pathlib import Path

from measure import OPVET, Cost, compare, measure

from opvet.devices.cards import Card
from opvet.processes.needs import Need
from opvet.processes.scheduler import Scheduler, Task

PUBLIC_TIMES = Path(__file__).parents[2] / "shared" / "data" / "pytorch-test-times.json"

UNITTEST_FILE = """\
import unittest

import torch


class TestOps(unittest.TestCase):
    def test_add(self):
        self.assertEqual((torch.ones({n}) + 1).sum().item(), 2 * {n})

    def test_matmul(self):
        self.assertEqual((torch.eye({n}) @ torch.eye({n})).sum().item(), {n})


if __name__ == "__main__":
    unittest.main()
"""
PYTEST_FILE = """\
import torch


def test_add():
    assert (torch.ones({n}) + 1).sum().item() == 2 * {n}


def test_matmul():
    assert (torch.eye({n}) @ torch.eye({n})).sum().item() == {n}
"""
LONG_FILE = """\
import time

import pytest


@pytest.mark.parametrize("n", range(80))
def test_sleep(n):
    time.sleep(0.25)
"""


def side_by_side(path, peer, root, rounds=5, options=()):
    """Take turns, so that a change in the machine's load falls on both. Return median costs."""
    ours, peer = [OPVET, "run", path, "-j2", "--devices", "cpu", *options], [*peer, *options]
    pairs = [(measure(ours, cwd=root), measure(peer, cwd=root)) for _ in range(rounds)]
    return [
        Cost(*map(statistics.median, zip(*map(astuple, costs), strict=True)))
        for costs in zip(*pairs, strict=True)
    ]


def small_torch_files(root):
    if not importlib.util.find_spec("torch"):
        print("24 torch files: not measured, torch is not installed")
        return
    for style, source in (("unittest", UNITTEST_FILE), ("pytest", PYTEST_FILE)):
        (root / style).mkdir()
        for n in range(1, 25):
            (root / style / f"test_{n}.py").write_text(source.format(n=n))
        if importlib.util.find_spec("xdist"):
            ours, peer = side_by_side(style, [sys.executable, "-m", "pytest", "-n2", style], root)
            compare(f"24 torch files, {style} style, CPU", ours.cpu, "pytest-xdist", peer.cpu, 2)
        else:
            print(f"24 torch files, {style} style: not measured, pytest-xdist is not installed")
    if not shutil.which("ctest"):
        print("24 torch files under CTest: not measured, ctest is not installed")
        return
    (root / "unittest" / "CTestTestfile.cmake").write_text(
        "".join(
            f'add_test(test_{n} cmake -E env FLAGS_x=1 "{sys.executable}" -u test_{n}.py)\n'
            for n in range(1, 25)
        )
    )
    ours, peer = side_by_side(".", ["ctest", "-j2"], root / "unittest", rounds=1)
    compare("24 torch files under CTest, CPU", ours.cpu, "ctest", peer.cpu, 10)


def trivial_tests(root):
    if not shutil.which("ctest"):
        print("2,000 trivial tests: not measured, ctest is not installed")
        return
    (root / "CTestTestfile.cmake").write_text(
        "".join(f"add_test(test_{n} {shutil.which('true')})\n" for n in range(2000))
    )
    ours, peer = side_by_side(".", ["ctest", "-j2"], root)
    compare("2,000 trivial tests, CPU", ours.cpu, "ctest", peer.cpu, 1)
    compare("2,000 trivial tests, wall", ours.wall, "ctest", peer.wall, 1)


def many_tests(root):
    if not shutil.which("ctest"):
        print("20,000 tests: not measured, ctest is not installed")
        return
    each = {}
    for count in (2_000, 20_000):
        (root / "CTestTestfile.cmake").write_text(
            "".join(f"add_test(test_{n} {shutil.which('true')})\n" for n in range(count))
        )
        command = [OPVET, "run", ".", "-j2", "--devices", "cpu", "--state", f"state{count}"]
        each[count] = measure(command, cwd=root).cpu / count * 1000
    compare("each of 20,000 tests, CPU", each[20_000], "each of 2,000", each[2_000], 0.9, "ms")
    ours, peer = side_by_side(".", ["ctest"], root, options=["-R", "^test_77$"])
    compare("1 test of 20,000, CPU", ours.cpu, "ctest", peer.cpu, 1)


def one_long_file(root):
    (root / "test_long.py").write_text(LONG_FILE)
    cards = "cuda:" + ",".join(map(str, range(8)))
    first, later = (measure([OPVET, "run", ".", "--devices", cards], cwd=root) for _ in range(2))
    for label, cost in (("no history", first), ("with history", later)):
        verdict = "met" if cost.wall <= 3.5 else "MISSED"
        print(f"80 sleeps on 8 cards, {label}: {cost.wall:.2f} s (target 3.5 s, {verdict})")
    if importlib.util.find_spec("xdist"):
        peer = measure([sys.executable, "-m", "pytest", "-n8"], cwd=root)
        compare("80 sleeps on 8 cards, wall", first.wall, "pytest-xdist", peer.wall, 1)


def durations():
    if PUBLIC_TIMES.exists():
        return [max(0.01, s) for s in json.loads(PUBLIC_TIMES.read_text())["default"].values()]
    print("PyTorch's test times are absent: drawing log-normal times with the same median")
    draw = random.Random(0)
    return [min(5268, draw.lognormvariate(math.log(3), 2.5)) for _ in range(1000)]


def makespan(tests, slots):
    """Run (need, seconds, estimate) triples through the scheduler, on a simulated clock."""
    scheduler = Scheduler([Card(str(n), "cuda") for n in range(8)], 8 * slots, slots)
    scheduler.expect((need, estimate) for need, _, estimate in tests)
    for need, seconds, estimate in tests:
        scheduler.add(Task(seconds, need, estimate))
    now, ends = 0.0, []
    while not scheduler.idle:
        for lease in scheduler.start(now):
            heapq.heappush(ends, (now + lease.task.work, id(lease), lease))
        now, _, lease = heapq.heappop(ends)
        scheduler.finish(lease)
    return now


def eight_card_mix():
    """1,500 one-card, 120 two-card and 30 all-card tests, with 20% noise in their history."""
    known = durations()
    widths = [1] * 1500 + [2] * 120 + [8] * 30
    for label, longest in (("clipped at 600 s", 600), ("raw", math.inf)):
        for slots in (1, 4):
            ratios = []
            for seed in range(30):
                draw = random.Random(seed)
                times = [min(longest, draw.choice(known)) for _ in widths]
                tests = [
                    (Need("all" if width == 8 else width), s, s * draw.lognormvariate(0, 0.2))
                    for width, s in zip(widths, times, strict=True)
                ]
                area = sum(map(math.prod, zip(widths, times, strict=True))) / (8 * slots)
                # With one slot, nothing runs beside an all-card test.
                serial = sum(times[-30:]) + max(times[:-30]) if slots == 1 else max(times)
                ratios.append(makespan(tests, slots) / max(area, serial))
            mean = statistics.mean(ratios)
            print(
                f"8 cards, {slots} slot{'s' * (slots > 1)}, times {label}: {mean:.3f} of the lower"
                f" bound, worst of 30 draws {max(ratios):.3f}"
                f" (target 1.03, {'met' if mean <= 1.03 else 'MISSED'})",
                flush=True,
            )


if __name__ == "__main__":
    for job in (small_torch_files, trivial_tests, many_tests, one_long_file):
        with tempfile.TemporaryDirectory() as folder:
            job(Path(folder))
    eight_card_mix()
