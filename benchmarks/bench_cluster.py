"""Three Dask workers beside one, on a suite that sleeps. All is on 127.0.0.1."""

import importlib.util
import sys
import tempfile
from pathlib import Path

from measure import OPVET, compare, measure

sys.path.append(str(Path(__file__).parents[1] / "tests" / "cluster" / "loopback"))

from loopback import Cluster

TESTS, SECONDS, CARDS = 120, 1, "cuda:0,1"


def three_workers(root):
    """Time the whole command, with its start and its connection, and with no history."""
    suite = root / "suite.sh"
    lines = (f"# name: test_{n}\nsleep {SECONDS}\n" for n in range(TESTS))
    suite.write_text("# opvet: one command per line\n" + "".join(lines))
    walls = []
    with Cluster(root, env={"OPVET_WORKER_DEVICES": CARDS}) as cluster:
        for names in ("a", "bc"):
            for name in names:
                cluster.add(name)
            cluster.wait()
            command = [OPVET, "run", suite, "--cluster", cluster.address, "--state", names]
            walls.append(measure(command, cwd=root).wall)
    job = f"{TESTS} tests of {SECONDS} s on three workers of two cards, wall"
    compare(job, walls[1], "one worker", walls[0], 2.7)


if __name__ == "__main__":
    if not importlib.util.find_spec("distributed"):
        print("three workers: not measured, Dask is not installed")
        sys.exit()
    with tempfile.TemporaryDirectory() as folder:
        three_workers(Path(folder))
