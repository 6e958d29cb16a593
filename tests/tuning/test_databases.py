"""Verdicts, precedence and the choice of files."""

import os
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from opvet.errors import UsageError
from opvet.tuning.names import Arch

STANDARD = ["tuned", "untunable", "missing", "unlisted"]
ASM = {"ConvAsm3x3U": "5,6"}


def chosen(site, **settings):
    [files] = site.audit(**settings).details["databases"].values()
    return [Path(path).name for role, path in files.items() if role != "orphaned"]


@pytest.mark.parametrize("form", ["db", "db.bz2", "db.txt", "db.txt.bz2", "cd.pdb.txt"])
def test_each_form_of_perf_db_gives_the_four_verdicts(site, form):
    site.standard(f"gfx906_60.{form}")
    before = site.snapshot()
    assert site.verdicts() == STANDARD
    assert site.snapshot() == before


def test_the_old_form_of_find_db(site):
    items = (
        "miopenConvolutionFwdAlgoGEMM:GemmFwdRest,2,0,miopenConvolutionFwdAlgoGEMM,<unused>;"
        "miopenConvolutionFwdAlgoDirect:ConvAsm3x3U,1,0,miopenConvolutionFwdAlgoDirect,<unused>"
    )
    site.write("db/gfx906_60.HIP.fdb.txt.bz2", f"{site.key(1)}={items}\n")
    [result] = site.audit(1).results
    assert (result.details["verdict"], result.details["solver"]) == ("missing", "ConvAsm3x3U")


@pytest.mark.parametrize(
    ("times", "best"),
    [((9, 10), 0), ((10, 9), 1), ((-1, 50), 1), ((-2, -1), 1), ((1, 0.0), 1), (("nan", 1), 1)],
)
def test_solvers_rank_by_time_with_estimates_last(site, times, best):
    solvers = ["fft", "GemmFwdRest"]
    site.find_db("db/gfx906_60.HIP.fdb.txt", {1: dict(zip(solvers, times, strict=True))})
    assert site.audit(1).results[0].details["solver"] == solvers[best]


def test_the_first_of_equal_keys_wins_and_bad_lines_are_reported(site):
    first = site.find_db("a", {1: {"ConvAsm3x3U": 1}}).read_text()
    second = site.find_db("b", {1: {"fft": 1}}).read_text()
    site.write("db/gfx906_60.HIP.fdb.txt", f"{first}\n=x:1\n{second}")
    assert site.verdicts(1) == ["missing"]
    assert any("passed over line 3" in note for note in site.audit(1).notes)


def test_a_new_solver_is_tunable_on_evidence_and_otherwise_uncertain(site):
    site.find_db("db/gfx906_60.HIP.fdb.txt", {1: {"ConvNew": 1}, 2: {"ConvNewer": 1}})
    for form in ("db", "db.txt"):
        site.perf_db(f"db/gfx906_60.{form}", {9: {"ConvNew": "1"}})
        known, unknown = site.audit(1, 2).results
        assert (known.details["verdict"], "uncertain" in known.details) == ("missing", False)
        assert (unknown.details["verdict"], "uncertain" in unknown.details) == ("untunable", True)


def test_a_users_find_record_replaces_the_systems_but_perf_records_add_up(site):
    site.standard()
    user = "home/.config/miopen/gfx906_60.HIP.3_2_0_abc"
    site.find_db(f"{user}.ufdb.txt", {2: {"ConvAsm3x3U": 9}, 4: {"ConvAsm3x3U": 1}})
    site.perf_db(f"{user}.udb.txt", {1: {"ConvOclDirectFwd": "7"}, 3: ASM, 4: ASM})
    assert site.verdicts() == ["tuned", "missing", "tuned", "tuned"]


def test_a_sqlite_user_file_is_read_with_its_journal_and_left_alone(site):
    site.standard("gfx906_60.db")
    path = site.perf_db("live/gfx906_60_1.1.0.udb", {3: {}})
    with closing(sqlite3.connect(path)) as writer:
        writer.execute("PRAGMA journal_mode=WAL")
        writer.execute("INSERT INTO perf_db VALUES (NULL, 'ConvAsm3x3U', 3, '1')")
        writer.commit()
        shutil.copytree("live", "killed")
    before = site.snapshot()
    assert site.verdicts(3, user_db="killed") == site.verdicts(3, user_db="live") == ["tuned"]
    assert site.snapshot() == before


@pytest.mark.parametrize(
    ("name", "device", "units", "spelled"),
    [
        ("gfx906_60", "gfx906", 60, "gfx906_60"),
        ("gfx90878", "gfx908", 120, "gfx90878"),
        ("gfx90a_110", "gfx90a", 110, "gfx90a6e"),
        ("gfx90a_xnack68", "gfx90a_xnack", 104, "gfx90a_xnack68"),
        ("gfx942130", "gfx942", 304, "gfx942130"),
        ("gfx1030_36", "gfx1030", 36, "gfx1030_36"),
        ("gfx110060", "gfx1100", 48, "gfx110060"),
    ],
)
def test_names_of_gpus(name, device, units, spelled):
    assert Arch.parse(name) == (device, units, spelled)


def test_a_release_reads_one_form_of_perf_db(site):
    site.standard()
    site.perf_db("db/gfx906_60.db", {3: ASM})
    assert site.verdicts(1, 3) == site.verdicts(1, 3, rocm="6.2.4") == ["tuned", "missing"]
    assert site.verdicts(1, 3, rocm="6.1") == ["missing", "tuned"]
    assert site.verdicts(1, 3, miopen="3_1_0_abc") == ["missing", "tuned"]
    os.remove("db/gfx906_60.db.txt")
    assert site.verdicts(1, 3, rocm="6.2") == ["missing", "missing"]
    assert any("in the form of gfx906_60.db" in note for note in site.audit(rocm="6.2").notes)
    site.perf_db("db/gfx906_60.db.bz2", {3: ASM})
    assert site.verdicts(1, 3, rocm="6.2") == ["missing", "tuned"]


@pytest.mark.parametrize(
    ("arch", "rocm", "expected"),
    [
        ("gfx942_240", "6.1", ["gfx942e4.HIP.fdb.txt", "gfx942e4.db"]),
        ("gfx942_80", "6.1", ["gfx942e4.HIP.fdb.txt", "gfx942e4.db"]),
        ("gfx942_240", "6.2", []),
        ("gfx942_240", "7.2", []),
        ("gfx942_240", "7.14", ["gfx942e4.HIP.fdb.txt", "gfx942e4.db.txt"]),
        ("gfx942_80", "8.0", ["gfx942130.HIP.fdb.txt", "gfx942130.db.txt"]),
        ("gfx942_304", "6.2", ["gfx942130.HIP.fdb.txt", "gfx942130.db.txt"]),
        ("gfx942_xnack130", "6.1", []),
        ("gfx906_60", "6.1", ["gfx906_60.OpenCL.fdb.txt"]),
        ("gfx906_60", "6.2", []),
        ("gfx1100_48", "", ["gfx110060.HIP.fdb.txt"]),
    ],
)
def test_falling_back_on_a_near_gpu_depends_on_the_release(site, arch, rocm, expected):
    for name in ("gfx942e4.HIP", "gfx942130.HIP", "gfx906_60.OpenCL", "gfx110060.HIP"):
        site.find_db(f"db/{name}.fdb.txt", {})
    for name in ("gfx942e4.db", "gfx942e4.db.txt", "gfx942130.db", "gfx942130.db.txt"):
        site.perf_db(f"db/{name}", {})
    assert chosen(site, arch=[arch], rocm=rocm) == expected


def test_an_upgrade_orphans_user_files(site):
    site.standard()
    site.find_db("user/gfx906_60.HIP.3_2_0_abc.ufdb.txt", {4: {"fft": 1}})
    site.find_db("user/gfx906_60.HIP.3_3_0_def.ufdb.txt", {})
    site.find_db("user/gfx906_60.HIP.3_3_0_def.fusion.ufdb.txt", {4: {"fft": 1}})
    site.find_db("user/gfx900_56.HIP.3_3_0_def.ufdb.txt", {4: {"fft": 1}})
    site.perf_db("user/gfx906_60_1.1.0.udb", {3: ASM})
    for settings, verdict, orphans in [
        ({"rocm": "6.2"}, "untunable", 2),
        ({"miopen": "3_2_0_abc"}, "untunable", 2),
        ({"miopen": "3_2_0_ab"}, "unlisted", 3),
        ({"rocm": "6.4"}, "unlisted", 3),
        ({"rocm": "9.0"}, "unlisted", 3),
        ({}, "unlisted", 2),
    ]:
        assert site.verdicts(3, 4, user_db="user", **settings) == ["missing", verdict]
        notes = site.audit(user_db="user", **settings).notes
        assert sum("orphaned: " in note for note in notes) == orphans


def test_an_installation_tells_its_own_release(site):
    site.standard("gfx906_60.db", folder="rocm/share/miopen/db")
    site.perf_db("rocm/share/miopen/db/gfx906_60.db.txt", {})
    site.write("rocm/.info/version", "6.1.2-119\n")
    parts = {"MAJOR": 3, "MINOR": 1, "PATCH": 0, "TWEAK": "abc-dirty"}
    header = "".join(f"#define MIOPEN_VERSION_{name} {value}\n" for name, value in parts.items())
    site.write("rocm/include/miopen/version.h", header)
    for build in ("3_1_0_abc-dirty", "3_1_0_def"):
        site.find_db(f"home/.config/miopen/gfx906_60.HIP.{build}.ufdb.txt", {})
    assert chosen(site, db=[]) == [
        "gfx906_60.HIP.fdb.txt",
        "gfx906_60.db",
        "gfx906_60.HIP.3_1_0_abc-dirty.ufdb.txt",
    ]


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"arch": ["gfx906_64"]}, "only some releases"),
        ({"arch": ["gfx900_60"]}, "no database for gfx900_60"),
        ({"arch": ["gfx906"]}, r"gfx906_60 \(60 units\)"),
        ({"arch": []}, "add --arch"),
        ({"problems": []}, "no problems"),
        ({"db": []}, "--db DIR"),
        ({"db": ["absent"]}, "absent: cannot list"),
        ({"db": ["."]}, "no MIOpen database there"),
        ({"user_db": "absent"}, "absent: cannot list"),
        ({"rocm": "six"}, "bad ROCm version"),
        ({"miopen": "3.2"}, "bad MIOpen build"),
    ],
)
def test_a_choice_that_cannot_be_made_is_an_error(site, settings, cause):
    site.standard()
    with pytest.raises(UsageError, match=cause):
        site.audit(**settings)


@pytest.mark.parametrize("form", ["db", "db.bz2", "db.txt", "db.txt.bz2"])
def test_a_damaged_database_is_an_error_that_names_it(site, form):
    site.standard(f"gfx906_60.{form}")
    path = Path(f"db/gfx906_60.{form}")
    for damaged in (path.read_bytes()[:40], b"version https://git-lfs\noid sha256:1\n"):
        path.write_bytes(damaged)
        with pytest.raises(UsageError, match=str(path)):
            site.audit()
