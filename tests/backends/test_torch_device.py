"""Checks on a real plug-in device find the bugs planted in it, and nothing else."""

import json
import os
import subprocess
import sys
from pathlib import Path

PROGRAM = """
import json, opvet, toy_device

def verdict(operator, mode="eager", kernel=None):
    (result,) = opvet.check(
        operator, kernel, backend="torch", devices="toy", dtypes="float32", modes=mode
    ).results
    assert "/toy:0/" in result.id
    kinds = [finding["kind"] for finding in result.details.get("findings", ())]
    return [result.status, *kinds] if result.status != "unsupported" else result.message

verdicts = {}
for fault in ("none", "lost tail", "truncating upload", "unseeded"):
    toy_device.FAULTS = {fault}
    verdicts[fault] = {op: verdict(op) for op in ("exp", "full", "to_device", "to_host", "dropout")}
toy_device.FAULTS = {"lost tail"}
verdicts["modes"] = {mode: verdict("exp", mode) for mode in ("graph", "compiled")}
verdicts["left on the host"] = verdict("abs", kernel=lambda x: x.cpu().abs())[:2]
print(json.dumps(verdicts))
"""


def test_planted_bugs_and_no_others():
    done = subprocess.run(
        [sys.executable, "-c", PROGRAM],
        cwd=Path(__file__).parent,
        env={**os.environ, "OMP_NUM_THREADS": "1"},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    verdicts = json.loads(done.stdout)
    sound = {op: ["pass"] for op in ("exp", "full", "to_device", "to_host", "dropout")}
    wrong = ["fail", "value"]
    assert verdicts == {
        "none": sound,
        "lost tail": sound | {"exp": wrong, "full": wrong},
        "truncating upload": sound | {"to_device": wrong},
        "unseeded": sound | {"dropout": ["fail", "randomness"]},
        "modes": {"graph": wrong, "compiled": "not run: Inductor has no code generator for toy"},
        "left on the host": ["fail", "device"],
    }
