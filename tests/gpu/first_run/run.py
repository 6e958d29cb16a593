"""What `make gpu` runs: a first look at a GPU, within ten minutes.

Logs and reports go to .opvet/gpu/. A step that is cut short keeps what it has, and fails.
"""

import argparse
import json
import os
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

ROOT = Path(__file__).parents[3]
OPVET = [sys.executable, "-m", "opvet"]
EXAMPLES = ["examples/triton_rms_norm.py", "examples/triton_gated_matmul.py"]
GRACE = 20


def examples_are_right(report):
    """One of them has a bug on purpose."""
    results = json.loads(report.read_text())["results"] if report.exists() else []
    return bool(results) and all(
        result["status"] == ("fail" if ":faulty/" in result["id"] else "pass") for result in results
    )


def lanes(options):
    """The steps of a lane run in turn, and the lanes side by side."""
    device, baseline = ["--device", options.device], Path(options.baseline)
    catalogue = [*OPVET, "check", *options.operators, "--backend", "torch", *device, "--quiet"]
    catalogue += ["--jobs", str(options.jobs)]
    if options.write_baseline or baseline.exists():
        catalogue += ["--baseline", baseline, *["--write-baseline"] * options.write_baseline]
    suite = "tests/gpu/first_run/across_cards.py"
    deep = [sys.executable, "tests/corpus/deep_score.py", "deep_open", "opvet", "0", options.device]
    return [
        {
            "eager": catalogue,
            "compiled": [*catalogue, "--mode", "compiled", "--dtype", "float32"],
        },
        {"cards": [*OPVET, "run", suite, "--allow-skip"], "depth": deep},
        {"triton": [*OPVET, "check", *EXAMPLES, *device]},
    ]


def run(name, command, options, deadline):
    log, report = (options.output / f"{name}.{kind}" for kind in ("log", "json"))
    report.unlink(missing_ok=True)
    command = [*command, "--json", report] if command[:3] == OPVET else command
    start, environment = time.monotonic(), {**os.environ, "FIRST_RUN_DEVICE": options.device}
    with (
        log.open("w") as output,
        subprocess.Popen(command, cwd=ROOT, env=environment, stdout=output, stderr=output) as step,
    ):
        try:
            code = step.wait(max(deadline - start, 0))
            good = examples_are_right(report) if name == "triton" else code == 0
            verdict = "ok" if good else "FAILED"
        except subprocess.TimeoutExpired:
            verdict = "CUT SHORT"
            step.send_signal(signal.SIGINT)
            try:
                step.wait(GRACE)
            except subprocess.TimeoutExpired:
                step.kill()
    last = log.read_text().strip().rpartition("\n")[2].strip()
    print(f"{verdict:>9} {name:<8} {time.monotonic() - start:4.0f} s  {last}", flush=True)
    return verdict == "ok"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("operators", nargs="*", help="default: the whole catalogue")
    parser.add_argument("--device", default="cuda", help="without an index")
    parser.add_argument(
        "--baseline", default=ROOT / "baselines/torch-gpu.toml", type=os.path.abspath
    )
    parser.add_argument("--write-baseline", action="store_true")
    parser.add_argument("--jobs", type=int, default=min(len(os.sched_getaffinity(0)), 16))
    parser.add_argument("--seconds", type=float, default=600)
    parser.add_argument("--output", default=ROOT / ".opvet/gpu", type=lambda p: Path(p).absolute())
    options = parser.parse_args()
    deadline = time.monotonic() + options.seconds - GRACE

    probe = f"import torch; torch.ones(1).to({options.device!r})"
    if subprocess.run([sys.executable, "-c", probe], capture_output=True).returncode:
        parser.exit(2, f"error: this PyTorch cannot use {options.device}, so nothing was run\n")
    options.output.mkdir(parents=True, exist_ok=True)

    def in_turn(steps):
        return [run(name, command, options, deadline) for name, command in steps.items()]

    with ThreadPoolExecutor() as pool:
        verdicts = [good for lane in pool.map(in_turn, lanes(options)) for good in lane]
    print(f"logs and reports: {options.output}")
    return 0 if all(verdicts) else 8


if __name__ == "__main__":
    sys.exit(main())
