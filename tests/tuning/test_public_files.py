"""MIOpen's shipped databases and lists, against answers that were computed apart from opvet."""

import csv
from collections import Counter

import pytest

from opvet.tuning import convolutions, driver, layouts, records, sqlite
from opvet.tuning.audit import Audit
from opvet.tuning.lists import Listing
from opvet.tuning.problem import parse_find_key, parse_perf_key
from opvet.tuning.settings import Settings
from opvet.tuning.workload import Workload


@pytest.fixture(scope="module")
def data(public_data):
    return public_data / "miopen"


def rows_of(path):
    with path.open(newline="") as stream:
        return list(csv.DictReader(stream, delimiter="\t", quoting=csv.QUOTE_NONE))


def audit_against(rows, data, **settings):
    archs = sorted({row["arch"] for row in rows})
    report = Audit(Settings(db=[str(data)], arch=archs, **settings)).report
    found = {result.id: result.details for result in report.results}
    assert set(found) == {f"{row['arch']}/{row['find_key']}" for row in rows}
    for row in rows:
        details = found[f"{row['arch']}/{row['find_key']}"]
        verdict = row["best_perf"] if row["find_hit"] == "1" else "unlisted"
        assert details["verdict"] == (verdict if row["supported"] == "1" else "unsupported"), row
        assert details["perf_key"] == row["perf_key"]
        assert (details["solver"] or "-") == row["best_solver"]
        assert bool(details["tuned_solvers"]) == (row["perf_hit"] == "1")
        untuned = set(details["untuned_solvers"]) or {"-"}
        assert untuned == set(row["tunable_without_perf"].split(","))
    return found.values()


def test_the_resnet50_set_in_four_precisions(data):
    listed = str(data / "embed_problems.txt")
    assert set(convolutions([listed])) == set(convolutions(["resnet50"]))
    precisions = ["float32", "float16", "bfloat16", "int8"]
    rows = rows_of(data / "embed_expected.tsv")
    found = audit_against(rows, data, problems=[listed], precision=precisions)
    missing = Counter((d["arch"], d["precision"]) for d in found if d["verdict"] == "missing")
    assert missing == {("gfx900_56", "float16"): 8, ("gfx900_56", "bfloat16"): 23}


def test_the_model_lists(data):
    lists = sorted(map(str, (data / "models").iterdir()))
    rows = rows_of(data / "models_expected.tsv")
    audit_against(rows, data, problems=lists)
    by_line = {p.source.rpartition("/")[2]: p.keys()[0] for p in Workload(lists).problems}
    assert by_line == {row["problem"]: row["find_key"] for row in rows}


def test_lines_from_public_reports(data, site):
    for row in rows_of(data / "public_reports.tsv"):
        if row["text"].startswith("torch."):
            pytest.importorskip("torch")
            site.write("layer.py", f"import torch\nlayer = {row['text']}.bfloat16()")
            argument = f"layer.py:layer@{row['kind'].split()[-1]}"
        else:
            argument = str(site.write("report.txt", row["text"]))
        problem = Workload([argument]).problems[0]
        problem.layouts = layouts.settle(problem, lenient=False)
        assert problem.keys() == (row["find_key"], row["perf_key"])


@pytest.mark.parametrize(
    "name",
    [
        "gfx900_56.HIP.fdb",
        "gfx906_60.HIP.fdb",
        "gfx90a68.sample.HIP.fdb",
        "gfx942130.HIP.fdb",
        "gfx906_60.cd.pdb",
    ],
)
def test_every_shipped_key_survives_as_a_key_and_as_a_command(data, name):
    keys, commands = [], []
    for key, *_ in records.scan(data / f"{name}.txt.bz2", []):
        problem = parse_find_key(key)
        assert problem.keys()[0] == key
        if words := driver.arguments(problem):
            keys.append(key)
            commands.append(f"MIOpenDriver {' '.join(words)}")
        else:
            # No current release spells int8 so, and so no command leads to these.
            assert "-INT8-" in key
    problems = Listing(name, commands).problems
    for problem in problems:
        problem.layouts = layouts.settle(problem, lenient=False)
    assert keys
    assert [problem.keys()[0] for problem in problems] == keys


def test_the_sqlite_form_holds_the_records_of_miopens_own_conversion(data):
    binary = sqlite.read(data / "gfx942130.db.bz2")[0]
    text = {key: record for key, record, _ in records.scan(data / "gfx942130.db.txt.bz2", [])}
    assert binary.keys() == text.keys()
    for key, record in text.items():
        assert records.perf_items(binary[key]) == records.perf_items(record)
        assert parse_perf_key(key).keys()[1] == key
