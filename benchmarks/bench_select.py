"""Replay a project's commits and plant faults in it, to see what `opvet run --map` leaves out.

    bench_select.py CHECKOUT SUITE --sources 'pkg/*.py' [--build COMMAND]

It works on a clone of CHECKOUT. If pytest-testmon is installed, it is scored on the same faults.
"""

import argparse
import importlib.util
import json
import random
import re
import shutil
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

from measure import OPVET, measure

FAULTS = [
    (" == ", " != "),
    (" != ", " == "),
    (" < ", " >= "),
    (" > ", " <= "),
    (" + ", " - "),
    (" - ", " + "),
    (" && ", " || "),
    (" and ", " or "),
    ("if not ", "if "),
    ("if (!", "if ("),
    (" is None", " is not None"),
    ("= 0", "= 1"),
    ("True", "False"),
]
PROSE = re.compile(r"\s*(#|//|/?\*|>>>|\.\.\.)")


class Project:
    def __init__(self, folder, suite, build):
        self.root, self.suite, self.build = folder / "project", suite, build
        self.map, self.report = folder / "map", folder / "report.json"
        self.run = [OPVET, "run", suite, "--devices=cpu", "--timeout=5", f"--state={folder}/state"]

    def call(self, *command, **options):
        return subprocess.run(command, cwd=self.root, capture_output=True, text=True, **options)

    def git(self, *words):
        return self.call("git", *words, check=True).stdout

    def builds(self):
        return not self.build or not self.call(self.build, shell=True).returncode

    def full(self, *options):
        self.call(*self.run, f"--json={self.report}", *options)
        return json.loads(self.report.read_text())["results"]

    def chosen(self, base):
        # A file that cannot be imported is a failure of the listing, and of the run too.
        self.report.unlink(missing_ok=True)
        options = f"--base={base}", f"--map={self.map}", f"--json={self.report}"
        done = self.call(*self.run, "--list", *options)
        if done.returncode:
            return {result["id"] for result in self.full(*options)}
        return set(done.stdout.splitlines())

    def testmon(self, *options, check=False):
        command = sys.executable, "-m", "pytest", "-q", self.suite
        return self.call(*command, *options, check=check).stdout


def score(results, chosen):
    failed = {r["id"] for r in results if r["status"] in ("fail", "error", "crash", "timeout")}
    return {"failed": len(failed), "missed": sorted(failed - chosen), "tests": len(chosen)}


def share(results, chosen):
    seconds = sum(result["seconds"] for result in results if result["id"] in chosen)
    return seconds / sum(result["seconds"] for result in results)


def summarise(label, rows):
    missed = [name for row in rows for name in row["missed"]]
    print(
        f"{label}: {len(rows)}, of which {sum(row['failed'] > 0 for row in rows)} fail tests;"
        f" {len(missed)} of {sum(row['failed'] for row in rows)} failures left out {missed[:5]};"
        f" {sum(row['tests'] for row in rows)} tests chosen in all;"
        f" median {statistics.median(row['share'] for row in rows):.1%} of the test time",
        flush=True,
    )


def replay(project, count):
    commits = project.git("rev-list", "--first-parent", f"-{count + 1}", "HEAD").split()[::-1]
    rows = []
    for earlier, commit in zip([None, *commits], commits, strict=False):
        project.git("checkout", "--detach", commit)
        if not project.builds():
            sys.exit(f"{commit} does not build")
        chosen = project.chosen(earlier) if earlier else set()
        results = project.full(f"--write-map={project.map}")
        if earlier:
            rows.append(score(results, chosen) | {"share": share(results, chosen)})
            print(commit[:8], rows[-1], file=sys.stderr, flush=True)
    if rows:
        summarise("commits", rows)
    return results


def faults(project, pattern):
    """Yield each possible fault, in a fixed random order, while it is in place."""
    places = [
        (path, number, old, new)
        for path in sorted(project.root.glob(pattern))
        for number, line in enumerate(path.read_text().split("\n"))
        for old, new in FAULTS
        if old in line and not PROSE.match(line)
    ]
    random.Random(0).shuffle(places)
    for path, number, old, new in places:
        sound = path.read_text()
        lines = sound.split("\n")
        if path.suffix == ".py" and "\n".join(lines[: number + 1]).count('"""') % 2:
            continue
        lines[number] = lines[number].replace(old, new, 1)
        path.write_text("\n".join(lines))
        if project.builds():
            yield f"{path.name}:{number + 1}"
        path.write_text(sound)


def plant(project, pattern, count, sound):
    peer = not project.build and importlib.util.find_spec("testmon")
    if peer:
        (project.root / ".git/info/exclude").write_text(".testmondata*\n")
        # A peer that cannot start would seem to miss every failure.
        project.testmon("--testmon", check=True)
    ours, theirs = [], []
    for _, place in zip(range(count), faults(project, pattern), strict=False):
        results, chosen = project.full(), project.chosen("HEAD")
        ours.append(score(results, chosen) | {"share": share(sound, chosen)})
        if peer:
            listing = project.testmon("--testmon-nocollect", "--collect-only").splitlines()
            picked = {line.removeprefix("ERROR ").partition(" - ")[0] for line in listing}
            picked &= {result["id"] for result in (*results, *sound)}
            theirs.append(score(results, picked) | {"share": share(sound, picked)})
        print(place, ours[-1], *theirs[-1:], file=sys.stderr, flush=True)
    summarise("faults", ours)
    if peer:
        summarise("the same under pytest-testmon", theirs)


def cost(project):
    commands = project.run, [*project.run, f"--write-map={project.map}"]
    rounds = [[measure(c, cwd=project.root, codes=(0, 8)).cpu for c in commands] for _ in range(3)]
    plain, mapped = map(statistics.median, zip(*rounds, strict=True))
    print(
        f"writing the map: {mapped:.2f} s of CPU against {plain:.2f} s, {mapped / plain:.2f}x"
        f" (target 1.5x); {project.map.stat().st_size:,} bytes",
        flush=True,
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checkout", nargs="?")
    parser.add_argument("suite", nargs="?", default="tests")
    parser.add_argument("--sources", default="**/*.py", help="where to plant faults")
    parser.add_argument("--build", help="a shell command that builds with --coverage -O0")
    parser.add_argument("--commits", type=int, default=20)
    parser.add_argument("--faults", type=int, default=50)
    options = parser.parse_args()
    if not options.checkout:
        print("choosing tests by a map: not measured, name the checkout of a project")
        return
    folder = Path(tempfile.mkdtemp())
    try:
        project = Project(folder, options.suite, options.build)
        subprocess.run(["git", "clone", "-q", options.checkout, project.root], check=True)
        sound = replay(project, options.commits)
        cost(project)
        if options.faults:
            plant(project, options.sources, options.faults, sound)
    finally:
        shutil.rmtree(folder)


if __name__ == "__main__":
    main()
