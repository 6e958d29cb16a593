"""How long `opvet tuning` takes on MIOpen's own gfx906_60 databases.

usage: bench_tuning.py [FOLDER]

FOLDER holds gfx906_60.HIP.fdb.txt.bz2 and gfx906_60.db.bz2, from src/kernels in MIOpen's
repository, and under models/ the lists from its test/perf_models.
"""

import bz2
import random
import sys
import tempfile
from pathlib import Path

from measure import OPVET, measure

from opvet.tuning import driver
from opvet.tuning.problem import parse_find_key

ARCH = "gfx906_60"
MANY = 100_000


def commands(keys):
    """Spell distinct problems in the long form of MIOpen's lists, the slowest to read."""
    for key in keys:
        problem = parse_find_key(key)
        layer, words = problem.layer, driver.arguments(problem)
        if words and len(layer.size) == 2:
            flags = {
                "batchsize": layer.batch,
                "spatial_dim": 2,
                "group_count": layer.groups,
                "in_channels": layer.in_channels,
                "out_channels": layer.out_channels,
                "mode": "conv",
                "pad_mode": "default",
                "forw": words[words.index("-F") + 1],
                "in_layout": problem.layouts[0],
                "fil_layout": problem.layouts[1],
                "out_layout": problem.layouts[2],
            }
            for name, axes in {
                "in": layer.size,
                "fil": layer.kernel,
                "pad": layer.padding,
                "conv_stride": layer.stride,
                "dilation": layer.dilation,
                "trans_output_pad": (0, 0),
            }.items():
                flags |= {f"{name}_d": 0, f"{name}_h": axes[0], f"{name}_w": axes[1]}
            spelled = " ".join(f"--{name} {value}" for name, value in flags.items())
            yield f"./bin/MIOpenDriver {words[0]} {spelled}\n"


def report(job, arguments, limit=None, repeats=3):
    cost = measure([OPVET, "tuning", *arguments], repeats=repeats, codes=(0, 1))
    line = f"{job}: {cost.wall:.2f} s ({cost.cpu:.2f} s of CPU)"
    if limit:
        verdict = "met" if cost.wall < limit else "MISSED"
        line += f", {limit / cost.wall:.1f}x inside the target of {limit} s, {verdict}"
    print(line, flush=True)


def main(data, work):
    print("peer: absent. MIOpen's own test runs each layer on an AMD GPU and searches its log.")
    if not (data / f"{ARCH}.db.bz2").is_file():
        print(f"not measured: MIOpen's databases are not in {data}")
        return
    find_db, perf_db = work / f"{ARCH}.HIP.fdb.txt", work / f"{ARCH}.db"
    for path in (find_db, perf_db):
        path.write_bytes(bz2.decompress((data / f"{path.name}.bz2").read_bytes()))
    keys = [line.partition("=")[0] for line in find_db.read_text().splitlines()]
    random.Random(0).shuffle(keys)
    listed = list(commands(keys))[:MANY]
    # No database has a batch of 90,000 or more, so each of these fails and is printed.
    unlisted = [line.replace("--batchsize ", "--batchsize 9000") for line in listed]
    log = "".join(f"MIOpen(HIP): Command [LogCmdConvolution] {c[:-1]} -t 1\n" for c in listed[:200])
    for name, text in (("listed", listed), ("unlisted", unlisted), ("log", [log] * 2500)):
        with (work / name).open("w") as stream:
            stream.writelines(text)

    model = data / "models" / "Resnet50_v1.5_FP16_BS256.txt"
    audit = ["audit", "--arch", ARCH, "--user-db", work, "--db"]
    report("a model list", [*audit, work, model], limit=1, repeats=5)
    report(f"{len(listed):,} listed problems", [*audit, work, work / "listed"], limit=5)
    report(f"{len(unlisted):,} unlisted problems", [*audit, work, work / "unlisted"], limit=5)
    with_json = [*audit, work, work / "listed", "--json", work / "results.json"]
    report(f"{len(listed):,} listed problems, with --json", with_json, limit=5)
    report("a log of 500,000 commands", [*audit, work, work / "log"], repeats=1)
    report("a model list, databases compressed", [*audit, data, model], repeats=1)
    report(f"merging {len(keys):,} records", ["merge", find_db, "-o", work / "out"], repeats=1)


if __name__ == "__main__":
    default = Path(__file__).resolve().parents[2] / "shared" / "data" / "miopen"
    with tempfile.TemporaryDirectory() as folder:
        main(Path(sys.argv[1]) if sys.argv[1:] else default, Path(folder))
