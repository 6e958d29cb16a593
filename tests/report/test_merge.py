import json
from pathlib import Path

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from opvet.errors import UsageError
from opvet.report import github, html, junit
from opvet.report import json as stored
from opvet.report.changes import compare
from opvet.report.merge import merge
from opvet.results import Status

GOOD = '{"schema": 1, "results": [{"id": "a", "status": "pass"}]}'
shared_folder = settings(suppress_health_check=[HealthCheck.function_scoped_fixture])


def read(name="all.json"):
    return json.loads(Path(name).read_text())


def shard(index, count, suite="build"):
    return {"shard": [index, count], "suites": [suite]}


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "the file is empty"),
        (GOOD[:-9], "not valid JSON"),
        (GOOD + GOOD, "not valid JSON"),
        ("<testsuites/>", "not valid JSON"),
        ("[]", "not a report of opvet"),
        ('{"results": []}', "missing required field `schema`"),
        ('{"schema": 1}', "missing required field `results`"),
        ('{"schema": true, "results": []}', "not a report of opvet"),
        ('{"schema": 2, "results": {}}', "has schema 2, and this opvet reads 1"),
        (GOOD.replace("pass", "passed"), "$.results[0].status"),
        ('{"schema": 1, "results": [], "details": {"parts": [1]}}', "not a report of opvet"),
        ('{"schema": 1, "results": [], "details": {"shard": "x"}}', "details.shard"),
        *(
            (GOOD.replace('"id"', f'"details": {{"a": {"[" * n}{"]" * n}}}, "id"'), "nested more")
            for n in (100, 100_000)
        ),
    ],
    ids=lambda value: value[:30],
)
def test_a_bad_file_is_named_with_its_fault(opvet, store, text, cause):
    Path("bad.json").write_text(text)
    outcome = opvet("report", store("good.json", "a pass"), "bad.json", "--html", "r.html")
    assert outcome.exit_code == 2
    assert outcome.stderr.startswith("error: bad.json: ")
    assert cause in outcome.stderr
    assert "could not run: bad.json" in Path("r.html").read_text()


def test_a_file_past_the_size_limit_is_not_read(opvet):
    with open("huge.json", "wb") as stream:
        stream.truncate(stored.LARGEST + 1)
    assert "larger than the limit" in opvet("report", "huge.json").stderr


def test_a_file_saved_on_windows_reads_the_same(opvet):
    Path("résultats 1.json").write_bytes(GOOD.replace(", ", ",\r\n").encode("utf-8-sig"))
    assert opvet("report", "résultats 1.json").exit_code == 0


def test_the_stored_form_of_schema_1_stays_readable(opvet):
    outcome = opvet("report", Path(__file__).with_name("schema-1.json"), "--json", "all.json")
    assert outcome.exit_code == 8
    (result,) = read()["results"]
    assert (result["id"], result["seconds"], result["details"]["cards"]) == ("t", 0.5, ["0"])
    assert read()["seconds"] == 12.5


@pytest.mark.parametrize(
    ("results", "fields", "code", "says"),
    [
        (["b pass"], {}, 0, "2 passed"),
        (["b fail"], {}, 8, "1 passed, 1 failed"),
        (["b fail"], {"command": "cover gate"}, 9, "1 failed"),
        (["b crash"], {"command": "check"}, 1, "1 crashed"),
        ([], {}, 5, "missing run judged nothing in b.json"),
        (["b skipped"], {}, 5, "incomplete"),
        (["b pass"], {"interrupted": True}, 130, "interrupted"),
        (["b pass"], {"missing": ["cover did not run"]}, 5, "cover did not run"),
        (["b pass"], {"details": shard(2, 3)}, 5, "no results for shard 1/3, 3/3 of run build"),
        (["b pass"], {"details": shard(1, 10**9)}, 5, "and 999999979 more"),
    ],
)
def test_the_whole_is_no_better_than_its_parts(opvet, store, results, fields, code, says):
    files = [store("a.json", "a pass"), store("b.json", *results, **fields)]
    outcome = opvet("report", *files, "--json", "all.json")
    assert outcome.exit_code == code
    assert says in outcome.stdout
    assert opvet("report", "all.json").exit_code == code


def test_real_shards_pass_only_together(opvet):
    Path("s.sh").write_text(
        "# opvet: one command per line\n" + "".join(f": {n}\n" for n in range(8))
    )
    for index in (1, 2):
        arguments = ["s.sh", "--devices=cpu", f"--shard={index}/2", f"--json={index}.json"]
        assert opvet("run", *arguments).exit_code == 0
    assert opvet("report", "1.json", "./1.json", "--json", "half.json").exit_code == 5
    assert "8 passed" in opvet("report", "1.json", "2.json").stdout
    assert opvet("report", "half.json", "2.json").exit_code == 0


def test_a_shard_of_another_suite_does_not_stand_in(opvet, store):
    first = store("a.json", "a pass", details=shard(1, 2, "build"))
    assert (
        opvet("report", first, store("b.json", "b pass", details=shard(2, 2, "tests"))).exit_code
        == 5
    )


@shared_folder
@given(st.lists(st.sampled_from(Status), min_size=2, max_size=4))
def test_a_repeated_id_counts_once_and_no_failure_is_hidden(store, statuses):
    paths = [Path(store(f"{n}.json", f"t {status}")) for n, status in enumerate(statuses)]
    (result,) = merge(paths).results
    assert result.status.fails == any(status.fails for status in statuses)
    assert result.status.judged == any(status.judged for status in statuses)
    kept = [result.status, *(other["status"] for other in result.details["also"])]
    assert sorted(kept) == sorted(statuses)


def test_cards_of_two_machines_and_ids_of_two_commands_stay_apart(store):
    commands = ["devices", "devices", "run", "check"]
    paths = [Path(store(f"{n}.json", "0 pass", command=c)) for n, c in enumerate(commands)]
    assert len(merge(paths).results) == 4


def test_stages_are_told_apart_in_the_terminal(opvet, store):
    files = [store("a.json", "t fail", notes=["n"]), store("b.json", "c fail", command="check")]
    lines = [
        " ".join(line.strip("- ").split()) for line in opvet("report", *files).stdout.split("\n")
    ]
    assert list(filter(None, lines)) == [
        "run",
        "FAIL [ 0.00s] t",
        "check",
        "FAIL [ 0.00s] c",
        "note run: n",
        "failed [ 0.00s] run (a.json): 1 failed",
        "failed [ 0.00s] check (b.json): 1 failed",
        "Summary [ 0.00s] 2 failed",
    ]


def test_changes_since_an_earlier_run(opvet, store):
    def cell(name, ulp):
        return {"id": name, "status": "pass", "details": {"evidence": {"forward": {"ulp": ulp}}}}

    def timed(name, seconds):
        return {"id": name, "status": "pass", "seconds": seconds}

    old = ["a pass", "b fail", "c pass", "d pass", "e pass", "f fail", "same fail"]
    new = ["a fail", "b pass", "c skipped", "e flaky", "f known", "same fail", "g pass", "h crash"]
    store("old.json", *old, cell("u", 1), cell("v", 0.1), timed("s", 1), timed("t", 0.1))
    store("new.json", *new, cell("u", 9), cell("v", 0.5), timed("s", 3), timed("t", 0.9))
    outcome = opvet("report", "new.json", "--earlier", "old.json", "--json", "all.json")
    assert [(c["kind"], c["id"]) for c in read()["details"]["changes"]] == [
        ("newly failing", "a"),
        ("newly failing", "h"),
        ("no longer judged", "c"),
        ("gone", "d"),
        ("newly flaky", "e"),
        ("less accurate", "u"),
        ("slower", "s"),
        ("fixed", "b"),
        ("changed", "f"),
        ("added", "g"),
    ]
    assert "since the earlier run: 2 newly failing, 1 no longer judged" in outcome.stdout
    assert opvet("report", store("ok.json", "a pass"), "--earlier", "new.json").exit_code == 0


@shared_folder
@given(st.integers(0, len(GOOD) - 1), st.binary(max_size=2), st.booleans())
def test_a_damaged_file_is_refused_or_read_as_written(at, junk, cut):
    content = GOOD.encode()[:at] + junk + (b"" if cut else GOOD.encode()[at + 1 :])
    (path := Path("r.json")).write_bytes(content)
    try:
        report = stored.read(path)
    except UsageError:
        return
    expected = [(r["id"], r["status"]) for r in json.loads(content)["results"]]
    assert [(r.id, r.status) for r in report.results] == expected


KEYS = (
    "stage part also evidence forward ulp version start cards runs attempts worker measured covered"
    " missing threshold verdict precision claimed source name devices changes"
)
details = st.dictionaries(
    st.sampled_from(KEYS.split()),
    st.recursive(
        st.sampled_from([None, True, -1, 0, 3, 10**400, 1e308, "", "inf", "run", "a:1", "\0"]),
        lambda inner: (
            st.lists(inner, max_size=2)
            | st.dictionaries(st.sampled_from(KEYS.split()), inner, max_size=2)
        ),
        max_leaves=4,
    ),
)


@shared_folder
@given(st.sampled_from(["check", "run", "cover gate", "tuning audit", "devices", ""]), details)
def test_details_of_any_shape_break_no_writer(store, command, details):
    result = {"id": "a/b/c/d/e", "status": "fail", "seconds": 1e308, "details": details}
    store("r.json", result, result, command=command, details=details, seconds=1e308)
    try:
        report = merge([Path("r.json")])
    except UsageError:
        assert str(10**400) in str(details)
        return
    compare(report, report)
    github.append_summary(report, Path("summary.md"))
    assert github.annotations(report)
    assert all(b"a/b/c/d/e" in writer.render(report) for writer in (html, junit, stored))


def test_a_shard_may_be_dealt_no_test_but_may_not_lack_its_suite(opvet, store):
    Path("opvet.toml").write_text('[run]\npaths = ["s.sh"]')

    def run_shards(*lines):
        Path("s.sh").write_text("\n".join(["# opvet: one command per line", *lines]))
        for index in (1, 2):
            opvet("run", "--devices=cpu", f"--shard={index}/2", f"--json={index}.json")
        return sorted(["1.json", "2.json"], key=lambda name: len(read(name)["results"]))

    empty, full = run_shards("true")
    assert (read(empty)["results"], read(empty)["details"]["suites"]) == ([], ["s.sh"])
    assert opvet("report", empty, "--json", "half.json").exit_code == 5
    assert opvet("report", empty, full).exit_code == 0
    assert opvet("report", "half.json", full).exit_code == 0

    other = store("other.json", notes=read(empty)["notes"], details=read(full)["details"])
    assert opvet("report", empty, other, store("c.json", "c pass", command="check")).exit_code == 5
    store(empty, notes=["the suites hold no tests"], details=read(empty)["details"])
    assert opvet("report", empty, full).exit_code == 5


def test_files_with_only_the_contracts_fields_join_and_compare_with_ours(opvet, store):
    def bare(path, *rows):
        fields = ("id", "status", "details")
        results = [dict(zip(fields, row, strict=True), seconds=2, message="") for row in rows]
        Path(path).write_text(json.dumps({"schema": 1, "results": results}))
        return path

    theirs = [
        bare("cells.json", ("abs/torch/cpu/float32/eager", "pass", {})),
        bare("cover.json", ("gpu/cpp", "pass", {"measured": 1, "covered": 1, "missing": {}})),
        bare("tests.json", ("a", "fail", {}), ("b", "pass", {})),
    ]
    ours = store("run.json", "a pass", "b pass")
    assert opvet("report", *theirs, ours, "--json", "all.json").exit_code == 8
    stages = [result["details"]["stage"] for result in read()["results"]]
    assert (stages, read()["seconds"]) == (["check", "cover gate", "run", "run"], 8)
    assert "run: 1 fixed\n" in opvet("report", ours, "--earlier", "tests.json").stdout
