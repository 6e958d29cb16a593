"""What needs the toy device, which a process cannot remove, and so runs in others."""

import os
import subprocess
import sys
from pathlib import Path

HERE = Path(__file__).parent
WITH_THE_DEVICE = {"PYTHONPATH": str(HERE / "stand_in"), "OMP_NUM_THREADS": "1"}


def test_in_a_process_that_has_the_device():
    done = subprocess.run(
        [sys.executable, "-m", "pytest", "-q", HERE / "on_the_stand_in.py"],
        env={**os.environ, **WITH_THE_DEVICE},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stdout + done.stderr


def test_after_a_fault_a_new_worker_goes_on(cli, tmp_path):
    (tmp_path / "kernels.py").write_text(
        """
import opvet, torch, toy_device

def overruns(x):
    y = x.abs()
    if x.dtype is torch.float32 and x.numel() > 4096:
        toy_device.fault()
    return y

opvet.Check("abs", overruns, backend="torch", devices="toy:0", dtypes=["float32", "float16"])
"""
    )
    outcome = cli("check", "kernels.py", "-j", 1, env=WITH_THE_DEVICE, report=True)
    assert list(outcome.statuses.values()) == ["fail", "pass"]
    assert "the device no longer works" in outcome.stdout


def test_make_gpu_does_not_pass_without_its_device():
    command = [sys.executable, HERE / "first_run/run.py", "--device", "toy"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (2, "")
    assert "nothing was run" in done.stderr
