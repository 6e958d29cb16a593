"""Score opvet on bugs from public trackers: python public_score.py [SEED].

Each module of public_bugs/ models one reported bug. They are model-written and model-labelled,
without sight of the checker. A bug is caught if `fixed` passes and `buggy` fails.
"""

import importlib
import sys
import time
from pathlib import Path

import torch

import opvet

FOLDER = Path(__file__).with_name("public_bugs")


def outcome(name, seed=0):
    if str(FOLDER) not in sys.path:
        sys.path.insert(0, str(FOLDER))
    case = importlib.import_module(name)

    def check(kernel):
        torch.manual_seed(0)
        given = {} if "inputs" in case.OPTIONS else {"example": case.example()}
        return opvet.check(case.reference, kernel, seed=seed, **case.OPTIONS, **given)

    if not check(case.fixed).ok:
        return "alarm"
    return (
        "caught" if any(each.status == "fail" for each in check(case.buggy).results) else "missed"
    )


if __name__ == "__main__":
    torch.set_num_threads(1)
    found = []
    for file in sorted(FOLDER.glob("[!_]*.py")):
        found.append(outcome(file.stem, int(sys.argv[1]) if sys.argv[1:] else 0))
        print(f"{file.stem:28}{found[-1]}", flush=True)
    counts = f"caught {found.count('caught')}/{len(found)}, false alarms {found.count('alarm')}"
    print(f"{counts}, {time.process_time():.0f} s")
