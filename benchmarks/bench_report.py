"""How long a report of many results takes to write, to open and to filter.

usage: bench_report.py [COUNT]

The results are copies of real cells, and tests spread over eight cards. The page is opened in the
chromium on PATH, if there is one.
"""

import copy
import json
import random
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from measure import OPVET, measure

QUIET = [
    *("--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync"),
    *("--disable-background-networking", "--disable-component-update"),
]
PAINTED = "new Promise(done => requestAnimationFrame(() => setTimeout(done)))"


def cells(work, count):
    sample = work / "sample.json"
    subprocess.run([OPVET, "check", "exp", "--json", sample], stdout=subprocess.DEVNULL, check=True)
    real = json.loads(sample.read_text())["results"]
    for number in range(count):
        cell = copy.deepcopy(real[number % len(real)])
        row, device = divmod(number // len(real), 32)
        cell["id"] = f"op{row}/torch/cuda:{device}/{cell['id'].split('/')[3]}/eager"
        cell["details"]["evidence"]["forward"]["ulp"] = round(random.lognormvariate(0, 1), 2)
        yield cell


def tests(count):
    clocks = [0.0] * 8
    for number in range(count):
        card, seconds = clocks.index(min(clocks)), round(random.lognormvariate(-1, 1.5), 4)
        details = {"attempts": 1, "cards": [str(card)], "start": round(clocks[card], 3)}
        clocks[card] += seconds
        name = f"tests/test_{number // 50}.py::test_case[{number}]"
        yield {"id": name, "status": "pass", "seconds": seconds, "message": "", "details": details}


def store(path, command, results):
    results = list(results)
    for result in random.sample(results, len(results) // 100):
        result |= {"status": "fail", "message": "assert 0.25 < 0.001\n" + "a line of output\n" * 20}
    path.write_text(json.dumps({"schema": 1, "command": command, "results": results}))
    return path


def browse(browser, path):
    """Print each step's time until it is painted, and the CPU time of the page's thread."""
    page = browser.new_page()
    session = page.context.new_cdp_session(page)
    session.send("Performance.enable")

    def cpu():
        metrics = session.send("Performance.getMetrics")["metrics"]
        return next(metric["value"] for metric in metrics if metric["name"] == "ThreadTime")

    steps = {
        "open": lambda: page.goto(path.as_uri(), timeout=0),
        "filter by text": lambda: page.fill("#search", "1"),
        "clear the filter": lambda: page.fill("#search", ""),
        "filter by status": lambda: page.dispatch_event(".chip[data-status=fail]", "click"),
        "open a result": lambda: page.dispatch_event("#failures .row", "click"),
    }
    used = 0.0
    for name, step in steps.items():
        start, before = time.perf_counter(), used
        step()
        page.evaluate(PAINTED)
        wall, used = time.perf_counter() - start, cpu()
        print(f"  {name}: {wall:.2f} s, {used - before:.2f} s of CPU")
    page.close()


def main(work, count):
    random.seed(0)
    pages = {}
    for command, results in {"check": cells(work, count), "run": tests(count)}.items():
        source = store(work / f"{command}.json", command, results)
        for form in ("html", "junit", "json"):
            target = work / f"{command}-report.{form}"
            cost = measure([OPVET, "report", source, f"--{form}", target], codes=(1, 8))
            print(
                f"{count:,} results of {command} as {form}: {cost.cpu:.2f} s of CPU,"
                f" {cost.megabytes:.0f} MB of memory, file of {target.stat().st_size / 1e6:.1f} MB"
            )
        pages[command] = work / f"{command}-report.html"
    if not (chromium := shutil.which("chromium")):
        print("chromium is not on PATH, so the pages were not opened")
        return
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium, args=QUIET)
        for command, path in pages.items():
            print(f"the page of {command}:")
            browse(browser, path)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(Path(folder), int(sys.argv[1]) if sys.argv[1:] else 50_000)
