"""`opvet check --kernel` on KernelBench's problems, beside KernelBench's own rule.

usage: bench_generated.py CHECKOUT [--step 5 --start 4] [--only 1/23 2/5]
                          [--true-size --gigabytes 20 --seconds 1800]

CHECKOUT is a clone of ScalingIntelligence/KernelBench. Its problems are scaled down, and each gets
two sound solutions and up to four with a generated fault. A fault counts only with a witness: an
input on which it is far from a float64 run of the model. With --true-size each model is its own
solution, and the question is whether it gets a verdict.
"""

import argparse
import ast
import copy
import json
import os
import random
import subprocess
import sys
import tempfile
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path

import psutil
import torch
from generated_faults import FAULTS, SOUND, Steps, solution
from measure import OPVET
from torch.utils._pytree import tree_leaves

MOST_ELEMENTS, MOST_WEIGHTS = 40_000, 3_000_000
KERNELBENCH = (1e-4, 1e-2)
"""Its tolerance for float32 now, and in its first versions."""
TRIALS = 5


def chosen(options):
    for level in "123":
        paths = (options.checkout / "KernelBench" / f"level{level}").glob("*.py")
        numbered = sorted((int(path.name.partition("_")[0]), path) for path in paths)
        for number, path in numbered if options.only else numbered[options.start :: options.step]:
            if not options.only or f"{level}/{number}" in options.only:
                yield level, number, path


def capped(source, most):
    """No constant at the top exceeds `most`, and no batch 4."""
    tree = ast.parse(source)
    for statement in (each for each in tree.body if isinstance(each, ast.Assign)):
        name = ast.unparse(statement.targets[0])
        for node in ast.walk(statement.value):
            if isinstance(node, ast.Constant) and type(node.value) is int:
                node.value = min(node.value, 4 if name == "batch_size" else most)
    return ast.unparse(tree)


def load(source):
    exec(source, names := {"__name__": "problem"})
    return names


def build(names, kind=None):
    torch.manual_seed(42)
    return (kind or names["Model"])(*names["get_init_inputs"]())


def sizes(source):
    """The elements of the weights, of the inputs and of the largest step, without making any."""
    with torch.device("meta"):
        model, inputs = build(names := load(source)), names["get_inputs"]()
        with Steps() as steps:
            model(*inputs)
    given = sum(each.numel() for each in inputs if torch.is_tensor(each))
    return sum(each.numel() for each in model.parameters()), given, steps.largest


def scaled_down(source):
    for most in (128, 64, 32, 16, 8):
        with suppress(Exception):
            weights, *others = sizes(small := capped(source, most))
            if weights <= MOST_WEIGHTS and max(others) <= MOST_ELEMENTS * (1 if most > 8 else 8):
                return small
    return None


def flat(result):
    return torch.cat([each.flatten().double() for each in tree_leaves(result)])


def trials(names, signed):
    for seed in range(TRIALS):
        torch.manual_seed(seed)
        inputs = names["get_inputs"]()
        if signed and seed % 2 and inputs[0].is_floating_point():
            # A factor keeps the zeros of a triangular matrix.
            inputs[0] = inputs[0] * torch.randn_like(inputs[0]) * 2
        yield inputs


def seeded(model, inputs):
    torch.manual_seed(0)
    return flat(model(*copy.deepcopy(inputs)))


def has_witness(names, kind):
    """Whether it ever errs by 1e-5 of the largest result, and 30 times as much as float32."""
    faulty, sound, wide = build(names, kind), build(names), build(names).double()
    for inputs in trials(names, signed=True):
        doubled = [
            x.double() if torch.is_tensor(x) and x.is_floating_point() else x for x in inputs
        ]
        got, usual, want = seeded(faulty, inputs), seeded(sound, inputs), None
        if got.shape != usual.shape:
            return False  # Any check would see that.
        with suppress(RuntimeError):
            want = seeded(wide, doubled)
        want = usual if want is None or not torch.allclose(want, usual, 1e-2, 1e-2) else want
        floor = max(30 * (usual - want).abs().max(), 1e-5 * want.abs().max())
        if want.isfinite().all() and not (got - want).abs().max() <= floor:
            return True
    return False


def kernelbench_fails(names, kind):
    """Five trials, with no seed between the two models' calls."""
    ours, theirs = build(names), build(names, kind)
    pairs = [(flat(ours(*x)), flat(theirs(*x))) for x in trials(names, signed=False)]
    return [not all(torch.allclose(*pair, each, each) for pair in pairs) for each in KERNELBENCH]


def solutions(names, rng):
    """Each sound solution, and each fault at the first of some random steps that has a witness."""
    model, inputs = build(names), names["get_inputs"]()
    with Steps() as steps:
        model(*inputs)
    for name in SOUND:
        yield name, 0
    for name in FAULTS:
        places = steps.places(name)
        for place in rng.sample(places, min(len(places), 3)):
            if has_witness(names, solution(names["Model"], name, place)):
                yield name, place
                break


@torch.no_grad()
def with_faults(options, folder):
    expected, skipped = {}, []
    for level, number, path in chosen(options):
        if not (source := scaled_down(path.read_text())):
            skipped.append(f"{level}/{number}")
            continue
        (folder / f"level{level}").mkdir(exist_ok=True)
        (folder / f"level{level}" / path.name).write_text(source)
        names = load(source)
        for name, place in solutions(names, random.Random(path.name)):
            label = f"level_{level}_problem_{number}_{name.replace(' ', '_')}"
            code = f"import generated_faults as f\nModelNew = f.solution(Model, {name!r}, {place})"
            (folder / f"{label}.py").write_text(code)
            expected[label] = name, kernelbench_fails(names, solution(names["Model"], name, place))
    command = [OPVET, "check", folder, "--kernel", folder, "-j1", "--json", folder / "out.json"]
    env = os.environ | {"PYTHONPATH": str(Path(__file__).absolute().parent)}
    subprocess.run(command, env=env, stdout=subprocess.DEVNULL)
    counts, constant = {name: Counter() for name in (*SOUND, *FAULTS)}, set()
    for result in json.loads((folder / "out.json").read_text())["results"]:
        problem, _, label = result["id"].partition("/")[0].partition(":")
        (name, theirs), status = expected[label], result["status"]
        if name in SOUND and "from a constant" in result["message"]:
            constant.add(problem)
            continue
        ours = status != "pass" if name in SOUND else status == "fail"
        counts[name].update(all=1, opvet=int(ours), tight=int(theirs[0]), loose=int(theirs[1]))
        if ours == (name in SOUND):
            print(f"{label}: {status}: {result['message'].partition('reproduce:')[0].strip()}")
    print(f"{len(list(folder.glob('level?/*')))} problems; not scaled down: {' '.join(skipped)}")
    print(f"reported as constant: {' '.join(sorted(constant))}")
    counts["all faults"] = sum((counts[name] for name in FAULTS), Counter())
    print(f"{'rejected':20}   of  opvet  allclose 1e-4  allclose 1e-2")
    for name, n in counts.items():
        print(f"{name:20} {n['all']:4} {n['opvet']:6} {n['tight']:14} {n['loose']:14}")
    share = counts["all faults"]["opvet"] / counts["all faults"]["all"]
    alarms = sum(counts[name]["opvet"] for name in SOUND)
    verdict = "met" if share >= 0.98 and not alarms else "MISSED"
    print(f"caught {share:.1%} with {alarms} alarms (target 98% and none, {verdict})")


def limited(command, options):
    """Run a process and its children within both limits. Give what stopped it, and its costs."""
    process, cpu, peak = psutil.Popen(command, stdout=subprocess.DEVNULL), {}, 0
    while process.poll() is None:
        with suppress(psutil.Error):
            family = [process, *process.children(recursive=True)]
            cpu |= {each.pid: sum(each.cpu_times()[:2]) for each in family}
            # The system can take back the pages of files.
            held = (each.memory_info() for each in family)
            peak = max(peak, sum(each.rss - each.shared for each in held) / 1e9)
        if peak > options.gigabytes or sum(cpu.values()) > options.seconds:
            for each in family:
                with suppress(psutil.Error):
                    each.kill()
            process.wait()
        time.sleep(0.3)
    stop = "memory" if peak > options.gigabytes else "time" * (sum(cpu.values()) > options.seconds)
    return stop, process.returncode, f"{sum(cpu.values()):.0f} s, {peak:.1f} GB"


def at_true_size(options, folder):
    plain = (
        "import runpy, sys, torch; torch.set_grad_enabled(False); n = runpy.run_path(sys.argv[1]);"
        "n['Model'](*n['get_init_inputs']())(*n['get_inputs']())"
    )
    (kernel := folder / "itself.py").write_text("ModelNew = Model\n")
    fitting = judged = 0
    for level, number, path in chosen(options):
        line, least = f"{level}/{number} {path.stem[:40]}:", 0
        with suppress(Exception), torch.no_grad():
            least = 4 * sum(sizes(path.read_text())) / 1e9
        if least > options.gigabytes:
            print(line, f"its tensors take {least:.1f} GB", flush=True)
            continue
        stop, code, cost = limited([sys.executable, "-c", plain, path], options)
        if code:
            print(line, f"the plain run fails ({stop or code})", flush=True)
            continue
        command = [OPVET, "check", path, "--kernel", kernel, "--json", folder / "out.json"]
        stop, _, ours = limited([*command, "--timeout", str(options.seconds)], options)
        outcome = f"out of {stop}"
        for result in () if stop else json.loads((folder / "out.json").read_text())["results"]:
            outcome = f"{result['status']}: {result['message'].splitlines()[0][:160]}"
            judged += result["status"] == "pass" or "from a constant" in result["message"]
        fitting += 1
        print(line, f"plain {cost}; opvet {ours}; {outcome}", flush=True)
    verdict = "met" if fitting and judged >= 0.9 * fitting else "MISSED"
    print(f"{judged} of the {fitting} that fit got a verdict (target nine in ten, {verdict})")


def main():
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("checkout", type=Path, nargs="?")
    parser.add_argument("--step", type=int, default=5)
    parser.add_argument("--start", type=int, default=4)
    parser.add_argument("--only", nargs="+")
    parser.add_argument("--true-size", action="store_true")
    parser.add_argument("--gigabytes", type=float, default=psutil.virtual_memory().available / 1e9)
    parser.add_argument("--seconds", type=float, default=1800, help="of CPU, for each problem")
    parser.add_argument("--keep", type=Path, help="a new folder for the files and the report")
    options = parser.parse_args()
    if not options.checkout:
        print("generated kernels: not measured, name a checkout of KernelBench")
        return
    torch.set_num_threads(1)
    with tempfile.TemporaryDirectory() as temporary:
        (folder := options.keep or Path(temporary, "work")).mkdir()
        (at_true_size if options.true_size else with_faults)(options, folder)


if __name__ == "__main__":
    main()
