"""`opvet tuning audit` as a user runs it."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

AUDIT = ("tuning", "audit", "--db", "db", "--arch", "gfx906_60")


@pytest.fixture(autouse=True)
def _standard(site):
    site.standard()


@pytest.fixture
def with_driver(site):
    """An environment in which MIOpenDriver is the stand-in."""
    stand_in = Path(__file__).with_name("stand_in_driver.py")
    text = f'#!/bin/sh\nexec "{sys.executable}" -S "{stand_in}" "$@"\n'
    site.write("bin/MIOpenDriver", text).chmod(0o755)
    return {"PATH": f"{site.root / 'bin'}{os.pathsep}{os.environ['PATH']}"}


def test_gaps_fail_and_everything_is_summed_up(site, cli):
    outcome = cli(*AUDIT, "layers.txt", site.command(1), "--html", "page.html", report=True)
    assert outcome.code == 1
    assert [(i, r["status"], r["details"]["verdict"]) for i, r in outcome.results.items()] == [
        (f"gfx906_60/{site.key(1)}", "pass", "tuned"),
        (f"gfx906_60/{site.key(2)}", "pass", "untunable"),
        (f"gfx906_60/{site.key(3)}", "fail", "missing"),
        (f"gfx906_60/{site.key(4)}", "fail", "unlisted"),
    ]
    for text in (outcome.stdout, Path("page.html").read_text()):
        words = " ".join(text.split())
        assert "float32 forward gfx906_60 1 1 1 1 0" in words
        assert "system perf-db db/gfx906_60.db.txt" in words
        assert "from layers.txt:3" in words
        assert "Inferred: " in words
    assert site.key(1) not in outcome.stdout


def test_a_tuned_workload_passes(site, cli):
    outcome = cli(*AUDIT, site.command(1), "-v")
    assert outcome.code == 0
    assert "tuned: ConvAsm3x3U" in outcome.stdout


def test_gpus_are_compared_and_each_gets_its_script(site, cli):
    site.find_db("more/gfx90a68.HIP.fdb.txt", {4: {"fft": 1}})
    both = (*AUDIT, "layers.txt", "--db", "more", "--arch", "gfx90a_104")
    outcome = cli(*both, "--script", "{arch}.sh", report=True)
    rows = outcome.report["details"]["summary"]
    assert [(row["arch"], row["unlisted"]) for row in rows] == [("gfx906_60", 1), ("gfx90a68", 3)]
    assert Path("gfx90a68.sh").read_text().count("# name: gfx90a68/") == 3
    assert cli(*both, "--script", "one.sh").code == 2


def test_precisions_layouts_and_passes_recast_and_select(site):
    report = site.audit(
        problems=["resnet50"], precision=["float16", "int8"], layout=["NHWC"], passes=["forward"]
    )
    endings = [result.id.partition("-0-NHWC-NHWC-NHWC-")[2] for result in report.results]
    assert endings == ["FP16-F", "INT8INT8INT32-F"] * 20


def test_the_release_decides_the_layout_in_a_key(site):
    line = f"{site.command(1)} -y 1 -x 1 -f NHWC"
    for rocm, layout in (("6.4", "NCHW-NHWC-NCHW"), ("7.0", "NCHW")):
        assert site.audit(problems=[line], rocm=rocm).results[0].id.endswith(f"-0-{layout}-FP32-F")


def test_a_guess_is_named_unless_another_line_confirms_it(site):
    line = f"{site.command(1)} -m trans -u 2 -t 1"
    logged = f"MIOpen(HIP): Command [LogCmdConvolution] {line}"
    report = site.audit(problems=[logged])
    assert "output padding" in report.results[0].details["uncertain"]
    assert any(note.startswith("uncertain for 1 ") for note in report.notes)
    [confirmed] = site.audit(problems=[logged, line]).results
    assert "uncertain" not in confirmed.details


@pytest.mark.parametrize(
    ("arguments", "code"),
    [
        (["empty.log"], 5),
        (["resnet18"], 2),
        (["empty.log", "layers.txt"], 2),
        (["layers.txt", "--pass", "data-gradient"], 5),
        (["resnet50", "--precision", "int8", "--pass", "weight-gradient"], 5),
        (["layers.txt", "--precision", "fp16"], 2),
    ],
)
def test_judging_nothing_is_never_a_pass(site, cli, arguments, code):
    site.write("empty.log", "MIOpen(HIP): Info [FindSolutionImpl] Perf Db: record not found\n")
    outcome = cli(*AUDIT, *arguments)
    assert outcome.code == code
    assert "Traceback" not in outcome.stderr


def test_a_baseline_accepts_a_gap_only_with_its_verdict(site, cli):
    audit = (*AUDIT, "layers.txt", "--baseline", "known.toml")
    cli(*audit, "--write-baseline")
    outcome = cli(*audit, report=True)
    assert (outcome.code, list(outcome.statuses.values())) == (0, ["pass"] * 2 + ["known"] * 2)
    site.find_db("db/gfx906_60.HIP.fdb.txt", {batch: {"fft": 1} for batch in (1, 2, 4)})
    outcome = cli(*audit, report=True)
    assert (outcome.code, list(outcome.statuses.values())) == (1, ["pass", "pass", "fail", "pass"])
    assert "stale baseline entry" in outcome.stdout


def test_flags_beat_the_environment_which_beats_the_file(site, cli):
    site.find_db("full/gfx906_60.HIP.fdb.txt", {batch: {"fft": 1} for batch in (1, 2, 3, 4)})
    site.write(
        "opvet.toml", '[tuning]\nproblems = ["layers.txt"]\narch = ["gfx906_60"]\ndb = ["db"]'
    )
    full = {"MIOPEN_SYSTEM_DB_PATH": str(site.root / "full")}
    assert cli("tuning", "audit", cwd=site.root / "full").code == 1
    assert cli("tuning", "audit", env=full).code == 0
    assert cli("tuning", "audit", "--db", "db", env=full).code == 1
    site.write("opvet.toml", '[tuning]\npass = ["forwards"]\n')
    assert 'opvet.toml:2: unknown pass "forwards"' in cli("tuning", "audit").stderr


def test_the_script_holds_exactly_the_gaps_that_the_driver_can_pose(site, cli):
    beyond = site.key(5).replace("FP32", "INT8")
    outcome = cli(*AUDIT, "layers.txt", beyond, "--script", "tune.sh")
    assert "cannot pose 1 of the gaps" in outcome.stdout
    lines = Path("tune.sh").read_text().splitlines()
    assert lines[:2] == ["#!/bin/sh", "# opvet: one command per line"]
    gaps = [f"gfx906_60/{site.key(batch)}" for batch in (3, 4)]
    names = [lines[i - 1] for i, line in enumerate(lines) if line and line[0] != "#"]
    assert names == [f"# name: {gap}" for gap in gaps]
    assert list(cli(*AUDIT, "tune.sh", report=True).results) == gaps


def test_running_the_script_and_merging_closes_the_gaps(cli, with_driver):
    assert cli(*AUDIT, "layers.txt", "--script", "tune.sh").code == 1
    subprocess.run(["./tune.sh"], env=os.environ | with_driver, check=True)
    assert cli(shell="opvet tuning merge tuned -o ~/.config/miopen").code == 0
    assert cli(*AUDIT, "layers.txt").code == 0


def test_opvet_run_spreads_the_script_over_cards_and_merging_closes_the_gaps(
    site, cli, with_driver
):
    audit = (*AUDIT, *map(site.command, range(1, 9)))
    before = cli(*audit, "--script", "tune.sh", report=True)
    gaps = [name for name, status in before.statuses.items() if status == "fail"]
    assert len(gaps) == 6
    outcome = cli("run", "tune.sh", "--devices", "hip:2,5", "-j", "2", env=with_driver, report=True)
    assert (outcome.code, outcome.statuses) == (0, dict.fromkeys(gaps, "pass"))
    assert {path.name.rpartition("-")[2] for path in Path("tuned").iterdir()} == {"2", "5"}
    assert cli("tuning", "merge", "tuned", "-o", "user").code == 0
    assert cli(*audit, "--user-db", "user").code == 0


def test_a_key_that_depends_on_an_unknown_release_is_uncertain(site):
    site.standard()
    last = " -I NHWC -f NHWC -O NHWC"
    problems = [f"{site.command(1)} -c 1 -I NHWC", site.command(2) + last]
    unknown = site.audit(problems=problems).results
    assert ["--rocm" in r.details.get("uncertain", "") for r in unknown] == [True, False]
    early, late = (site.audit(problems=problems, rocm=rocm).results for rocm in ("6.4", "7.0"))
    assert unknown[0].id == early[0].id != late[0].id
    assert not any("uncertain" in result.details for result in early + late)


def test_a_user_file_under_a_name_that_miopen_ignores_is_reported(site):
    site.standard()
    site.find_db("mine/merged.ufdb.txt", {4: {"fft": 1}})
    report = site.audit(4, user_db="mine")
    assert report.results[0].details["verdict"] == "unlisted"
    assert any(note.startswith("mine/merged.ufdb.txt: not read") for note in report.notes)
