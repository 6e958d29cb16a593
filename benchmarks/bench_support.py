"""opvet support on a whole tree of kernels, beside the C preprocessor on the same files.

Usage: bench_support.py [PADDLE/paddle/phi]. Without a checkout, a tree of that size is made up.

No other tool reads these claims without a build. The peer is the least that a script would need:
cpp, once for each device, with the includes taken out. Its output also checks our reading.
"""

import random
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from measure import OPVET, compare, measure

from opvet.support import sources
from opvet.support.cpp_types import SPELLINGS

BUILDS = {"CPU": [], "GPU": ["-DPADDLE_WITH_CUDA"], "XPU": ["-DPADDLE_WITH_XPU"]}
TYPES = {"float": "FLOAT32", "int": "INT32", "int64_t": "INT64", "phi::dtype::float16": "FLOAT16"}
CALL = re.compile(r"PD_REGISTER_(?:STRUCT_)?KERNEL\s*\(([^()]*)\)")


def make_up(root, kernels):
    chance = random.Random(0)
    body = '// A comment.\ntemplate <typename T> void Step(T* x) { x[0] = Name("x"); }\n' * 110
    entries = []
    for folder in ("backends/xpu", *(f"kernels/{device.lower()}" for device in BUILDS)):
        (root / folder).mkdir(parents=True)
    for number in range(kernels):
        for device in BUILDS:
            types = chance.sample(list(TYPES), 3)
            call = (
                f"PD_REGISTER_KERNEL(op{number}, {device}, ALL_LAYOUT, F, {', '.join(types)}) {{}}"
            )
            (root / f"kernels/{device.lower()}/op{number}.cc").write_text(f"{body}{call}\n")
        listed = ", ".join(f"phi::DataType::{TYPES[name]}" for name in types)
        entries.append(f'{{"op{number}", XPUKernelSet({{{listed}}})}},\n')
    for chip in ("xpu2", "xpu3"):
        text = f"static XPUOpMap ops{{\n{''.join(entries)}}};\n"
        (root / f"backends/xpu/{chip}_op_list.cc").write_text(text)
    return root


def preprocessor_commands(kernels, work):
    """Copy the files that register something, less their includes."""
    copies = []
    for path in sorted(kernels.rglob("*")):
        if path.suffix in (".cc", ".cu", ".kps") and "PD_REGISTER" in (text := path.read_text()):
            copies.append(work / f"{len(copies)}.cc")
            copies[-1].write_text(re.sub(r"(?m)^\s*#\s*(include|error).*", "", text))
    common = ["c++", "-E", "-P", "-w", "-DCUDNN_VERSION_MIN(...)=1", "-DCUDA_VERSION_MIN(...)=1"]
    return {device: [*common, *flags, *copies] for device, flags in BUILDS.items()}


def disagreements(kernels, commands):
    """What cpp gives must hold all that we call certain, and nothing that we have not read."""
    ours = sources.read([str(kernels)]).registrations
    for device, command in commands.items():
        theirs = set()
        for call in CALL.findall(subprocess.run(command, capture_output=True, text=True).stdout):
            name, backend, _, _, *types = re.sub(r"\w*::|\s", "", call).split(",")
            if backend == device or (device == "GPU" and backend in ("GPUDNN", "KPS")):
                spaced = (each.replace("<", " < ").replace(">", " >") for each in types)
                theirs |= {(name, SPELLINGS.get(each, each)) for each in spaced}
        read = [r.claim for r in ours if r.device == device.lower() and r.claim.dtype != "*"]
        certain = {claim[:2] for claim in read if not claim.when}
        wrong = (theirs - {claim[:2] for claim in read}) | (certain - theirs)
        print(
            f"{device}: cpp finds {len(theirs):,} claims; {len(wrong)} differ", *sorted(wrong)[:5]
        )


def audit(root):
    command = [OPVET, "support", "--claims", root / "backends/xpu", root / "kernels"]
    return measure(command, repeats=3, codes=(0, 1))


def main(root, work):
    root = root or make_up(work / "tree", 1000)
    ours = audit(root)
    print(f"the whole tree: {ours.cpu:.2f} s of CPU, {ours.megabytes:.0f} MB")
    small, large = (audit(make_up(work / str(size), size)) for size in (500, 2000))
    print(f"four times the kernels take {large.cpu / small.cpu:.1f} times as long")
    if not shutil.which("c++"):
        print("peer: absent. It needs a C++ compiler.")
        return
    commands = preprocessor_commands(root / "kernels", work)
    peer = sum(measure(command, codes=(0, 1)).cpu for command in commands.values())
    compare("reading and comparing", ours.cpu, "cpp alone", peer, 2)
    disagreements(root / "kernels", commands)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(Path(sys.argv[1]) if sys.argv[1:] else None, Path(folder))
