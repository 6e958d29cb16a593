"""The resolution of each catalogue operator on PyTorch, as last recorded.

usage: resolutions.py REPORT.json    record them anew, from eager PyTorch in float32 and bfloat16
"""

import csv
import json
import sys
from pathlib import Path

TABLE = Path(__file__).with_suffix(".csv")
# Sampled limits differ a little between processors.
LEEWAY = 1.25


def rows(results):
    """The operator, the dtype, and the worst resolution of its results and of its gradients."""
    for result in results:
        if result["status"] == "pass":
            operator, _, _, dtype, _ = result["id"].split("/")
            found = result["details"]["resolution"].items()
            passes = ([v for k, v in found if ("gradient" in k) == b] for b in (False, True))
            yield [operator, dtype, *(max(values, default="") for values in passes)]


def worsened(results):
    recorded = {
        (op, dtype): rest for op, dtype, *rest in csv.reader(TABLE.read_text().splitlines())
    }
    # Every operator must be in the table, though a dtype may pass on some processors only.
    listed = {operator for operator, _ in recorded}
    return [
        f"{operator} in {dtype}: {now or 'none'}, was {before}"
        for operator, dtype, *found in rows(results)
        if (operator, dtype) in recorded or operator not in listed
        for now, before in zip(found, recorded.get((operator, dtype), ["-1", ""]), strict=True)
        if before and (now == "" or now > float(before) * LEEWAY)
    ]


if __name__ == "__main__":
    with TABLE.open("w") as file:
        header = ["operator", "dtype", "results", "gradients"]
        found = rows(json.loads(Path(sys.argv[1]).read_text())["results"])
        csv.writer(file, lineterminator="\n").writerows([header, *found])
