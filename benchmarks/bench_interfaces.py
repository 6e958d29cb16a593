"""One check through each interface, on a case of growing size, as whole processes.

usage: bench_interfaces.py [OPERATOR]    of one tensor; softmax by default

The kernel is PyTorch's own, in float32, forward and backward. Loading PyTorch is shown apart.
"""

import sys
import tempfile
from pathlib import Path

from measure import OPVET, measure

WIDTH = 1000
ROWS = (10, 1_000, 10_000)

HEAD = """
import torch, opvet
from opvet.backends import load
kernel = load("torch").table[{operator!r}]
options = dict(backend="torch", dtypes="float32", shapes=[{shape}])
"""
DECLARED = "opvet.Check({operator!r}, kernel, **options)"
CALLED = "assert opvet.check({operator!r}, kernel, **options)"
ASSERTED = """
x, upstream = torch.randn({shape}, requires_grad=True), torch.randn({shape})
result = torch.nn.functional.{operator}(x)
result.backward(upstream)
opvet.assert_matches({operator!r}, x, result, upstream=upstream, gradients=x.grad)
"""
INTERFACES = {
    "opvet check": ([OPVET, "check"], DECLARED),
    "pytest": ([sys.executable, "-m", "pytest"], DECLARED),
    "opvet.check": ([sys.executable], CALLED),
    "assert_matches": ([sys.executable], ASSERTED),
}


def main(folder, operator="softmax"):
    loading = measure([sys.executable, "-c", "import torch"], repeats=3)
    print(f"loading PyTorch: {loading.wall:.2f} s, {loading.megabytes:.0f} MB")
    path = folder / "test_kernel.py"
    for name, (command, body) in INTERFACES.items():
        costs = []
        for rows in ROWS:
            path.write_text((HEAD + body).format(operator=operator, shape=(rows, WIDTH)))
            cost = measure([*command, path], cwd=folder)
            costs.append(f"{rows * WIDTH:,} elements {cost.wall:.2f} s, {cost.megabytes:.0f} MB")
        print(f"{name}: {'; '.join(costs)}", flush=True)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as work:
        main(Path(work), *sys.argv[1:])
