"""The traced and compiled modes with an empty cache and with a full one, and PyTorch's compiled
mode beside one Inductor compilation for each case.

usage: bench_modes.py [OPERATOR...]

The first part times the whole command, start-up included. In the second, both sides start from an
empty cache, and neither is charged for Inductor's first compilation.
"""

import os
import sys
import tempfile
from unittest import mock

from measure import OPVET, compare, measure

OPERATORS = ["multiply", "tanh", "softmax", "var", "layer_norm"]
MODES = [
    ("torch", ["graph", "decomposed"]),
    ("torch", ["compiled"]),
    ("jax", ["eager", "graph", "compiled"]),
]
# Compiling every case of the peer would take minutes, and each costs about the same.
SAMPLED = 4


def cpu_seconds(action):
    """With the children, as the C++ compiler is one."""
    start = sum(os.times()[:4])
    result = action()
    return sum(os.times()[:4]) - start, result


def cold_and_warm(operators):
    for backend, modes in MODES:
        command = [OPVET, "check", *operators, "--backend", backend, "--device", "cpu", "-j", "0"]
        command += [word for mode in modes for word in ("--mode", mode)]
        with tempfile.TemporaryDirectory() as cache:
            # A known defect fails the command, and is timed like any other cell.
            options = {"codes": (0, 1), "env": os.environ | {"OPVET_CACHE": cache}}
            cold, warm = (measure(command, **options).cpu for _ in range(2))
        print(
            f"{backend} {', '.join(modes)}: {cold:.1f} s cold, {warm:.1f} s again,"
            f" {cold / warm:.1f}x",
            flush=True,
        )


def beside_one_compilation_per_case(operators):
    import torch

    import opvet
    from opvet.backends.torch.compiled import Compiled

    torch.set_num_threads(1)

    def check(operator):
        report = opvet.check(operator, backend="torch", dtypes="float32", modes="compiled")
        if not report.ok:
            sys.exit(f"{operator} did not pass: {report.results[0].message}")
        return report.results[0].details["evidence"]["cases"]

    torch.compile(lambda x: x.sin())(torch.ones(64, requires_grad=True)).sum().backward()
    ours = peer = 0
    spy = mock.patch.object(
        Compiled, "build_together", autospec=True, side_effect=Compiled.build_together
    )
    for operator in operators:
        with spy as together:
            seconds, cases = cpu_seconds(lambda operator=operator: check(operator))
        jobs = together.call_args.args[1]
        sample = jobs[:: max(len(jobs) // SAMPLED, 1)][:SAMPLED]
        each = sum(cpu_seconds(lambda job=job: Compiled("cpu").run(job))[0] for job in sample)
        each /= len(sample)
        print(
            f"  {operator}: {cases} cases of {len(jobs)} signatures in {seconds:.1f} s;"
            f" one compiled alone takes {each:.2f} s",
            flush=True,
        )
        ours, peer = ours + seconds, peer + each * cases
    compare("compiled mode, CPU time", ours, "one compilation per case", peer, 5)


if __name__ == "__main__":
    cold_and_warm(sys.argv[1:] or OPERATORS)
    with tempfile.TemporaryDirectory() as cache:
        os.environ["TORCHINDUCTOR_CACHE_DIR"] = cache
        beside_one_compilation_per_case(sys.argv[1:] or OPERATORS)
