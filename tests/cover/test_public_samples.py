"""Files from lcov, grcov, gcovr and diff-cover, against the answers listed with them."""

import csv
import json
import re

import pytest


@pytest.fixture
def samples(public_data):
    folder = public_data / "coverage"
    with (folder / "index.tsv").open() as index:
        return {folder / row["file"]: row for row in csv.DictReader(index, delimiter="\t")}


def test_every_data_file_gives_its_totals(work, samples):
    data = {path: row for path, row in samples.items() if path.suffix != ".diff"}
    assert data
    for path, row in data.items():
        if "should be an error" in row["form"]:
            work.cover("merge", path, "-o", "x").refused("names no file")
            continue
        totals = re.search(r"finds (\d+) and hits (\d+)", row["form"])
        totals = totals or re.match(r"found=(\d+) hit=(\d+)", row["expected"])
        for job in ("merge", "extract"):
            files = work.tagged(work.export(job, path)).values()
            counts = [count for file in files for count in file.values()]
            assert (len(counts), sum(map(bool, counts))) == tuple(map(int, totals.groups())), path


def test_every_diff_gives_its_missing_lines(work, samples):
    diffs = {path: row for path, row in samples.items() if path.suffix == ".diff"}
    assert diffs
    for path, row in diffs.items():
        if row["expected"].startswith("malformed"):
            work.cover("gate", next(iter(samples)), "--diff", path).refused("hunk")
            continue
        data, count, lines = re.match(
            r"with (\S+): measured=(\d+) missing=(.*)", row["expected"]
        ).groups()
        measured, _, missing = work.cover("gate", path.with_name(data), "--diff", path).counts
        found = [line for lines in missing.values() for line in lines]
        assert (measured, found) == (int(count), json.loads(lines)), path
