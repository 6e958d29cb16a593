import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest

from opvet.errors import UsageError
from opvet.tuning.merge import merge

FIND, PERF = "gfx906_60.HIP.3_2_0_abc.ufdb.txt", "gfx906_60.HIP.3_2_0_abc.udb.txt"
BINARY = "gfx906_60_1.1.0.udb"


def merged(*inputs, to):
    return merge(list(map(Path, inputs)), Path(to))


def test_find_records_join_solver_by_solver_and_the_quicker_time_wins(site, cli):
    site.find_db(f"a/{FIND}", {1: {"fft": 3, "GemmFwdRest": 2}, 2: {"fft": 1}})
    site.find_db(f"b/{FIND}", {1: {"fft": 1, "ConvAsm3x3U": 4}, 2: {"fft": 1}, 3: {"fft": 1}})
    times = {1: {"fft": 1, "GemmFwdRest": 2, "ConvAsm3x3U": 4}, 2: {"fft": 1}, 3: {"fft": 1}}
    expected = site.find_db("expected", times).read_bytes()
    before = site.snapshot()
    outcome = cli("tuning", "merge", f"a/{FIND}", f"b/{FIND}", "-o", "out.txt")
    assert outcome.code == 0
    assert site.snapshot() == before | {site.root / "out.txt": expected}
    assert f"conflict: {site.key(1)}\n     kept fft:1," in outcome.stdout
    assert "records: 3, conflicts: 1" in outcome.stdout


@pytest.mark.parametrize("form", [PERF, BINARY, f"{PERF}.bz2"])
def test_perf_records_of_any_form_join_and_the_earlier_input_wins(site, form):
    site.perf_db(f"a/{BINARY}", {1: {"A": "1"}, 2: {}})
    site.perf_db(f"b/{PERF}", {1: {"A": "2", "B": "Kernel<1, 2> x:y"}, 3: {"A": "3"}})
    [file] = merged(f"a/{BINARY}", f"b/{PERF}", to=form)
    [conflict] = file.conflicts
    assert (conflict.kept.text, conflict.dropped.text) == ("A:1", "A:2")
    merged(form, to="plain.udb.txt")
    expected = site.perf_db("expected.txt", {1: {"A": "1", "B": "Kernel<1, 2> x:y"}, 3: {"A": "3"}})
    assert Path("plain.udb.txt").read_text() == expected.read_text()


def test_the_sqlite_output_answers_miopens_query(site):
    site.perf_db(PERF, {7: {"A": "1"}})
    merged(PERF, to=BINARY)
    with closing(sqlite3.connect(BINARY)) as database:
        rows = database.execute(
            "SELECT solver, params FROM perf_db INNER JOIN config ON perf_db.config = config.id"
            " WHERE layout = 'NCHW' AND batchsize = '7' AND in_w = 12 AND conv_stride_d = 0"
        )
        assert rows.fetchall() == [("A", "1")]


def test_folders_merge_by_file_name_and_the_output_keeps_its_records(site):
    for card in (1, 2):
        site.find_db(f"tuned/card{card}/{FIND}", {card: {"fft": 1}})
        site.perf_db(f"tuned/card{card}/{PERF}", {card: {"A": "new"}})
        site.write(f"tuned/card{card}/{FIND}.time", "17")
    site.perf_db(f"user/{PERF}", {1: {"A": "old"}, 3: {"A": "old"}})
    merged("tuned", to="user")
    expected = site.perf_db("e.txt", {1: {"A": "new"}, 2: {"A": "new"}, 3: {"A": "old"}})
    assert Path("user", PERF).read_text() == expected.read_text()
    assert sorted(path.name for path in Path("user").iterdir()) == [PERF, FIND]
    merged("tuned", to=FIND)
    assert Path(FIND).read_text() == Path("user", FIND).read_text()
    assert Path(FIND).read_text().count("\n") == 2


def test_what_is_passed_over_or_crosses_builds_is_noted(site):
    key = site.perf_key(1)
    site.write(PERF, f"{key}=A:1;oops\n{key}=A:2\nnonsense\n")
    [file] = merged(PERF, to=PERF.replace("3_2", "3_3"))
    for phrase in ("joins builds", "there twice", "line 3", "unreadable or repeated item"):
        assert any(phrase in note for note in file.notes)


@pytest.mark.parametrize(
    ("inputs", "output", "cause"),
    [
        ([FIND, PERF], "out", "is a perf-db, but .* is a find-db"),
        ([FIND], "out.udb.txt", "is a find-db, but out.udb.txt is a perf-db"),
        ([FIND], FIND.replace("906_60", "900_56"), "is for gfx900_56"),
        ([FIND, "absent"], "out", "absent: cannot read"),
        ([FIND, "notes.txt"], "out", "notes.txt:1: not a MIOpen database"),
        ([FIND], "notes.txt", "notes.txt:1: not a MIOpen database"),
        ([FIND], FIND, "both an input and the output"),
        (["empty.ufdb.txt"], FIND, "no record to merge"),
        (["bare"], "out", "no user database"),
        (["half"], "out", "not a MIOpen database"),
        (["norm.udb.txt"], "out.udb", "cannot hold"),
        ([PERF], BINARY, "is in use"),
    ],
)
def test_a_refused_merge_changes_nothing(site, inputs, output, cause):
    site.find_db(FIND, {1: {"fft": 1}})
    site.perf_db(PERF, {1: {"A": "1"}})
    site.perf_db(f"half/{PERF}", {1: {"A": "1"}})
    for name in ("notes.txt", "bare/notes.txt", f"half/{FIND}", f"{BINARY}-wal"):
        site.write(name, "some text\n")
    site.write("empty.ufdb.txt", "")
    site.write("norm.udb.txt", "64x8x8xNCHW=BnFwd:1\n")
    before = site.snapshot()
    with pytest.raises(UsageError, match=cause):
        merged(*inputs, to=output)
    assert site.snapshot() == before


def test_an_output_that_ends_in_a_slash_is_a_folder(site, cli):
    site.find_db(f"a/{FIND}", {1: {"fft": 1}})
    site.perf_db(f"a/{PERF}", {1: {"A": "1"}})
    outcome = cli("tuning", "merge", f"a/{FIND}", f"a/{PERF}", "-o", "new/")
    assert (outcome.code, "note:" in outcome.stdout) == (0, False)
    assert {path.name for path in Path("new").iterdir()} == {FIND, PERF}


def test_an_output_that_miopen_would_not_find_gets_a_note(site):
    site.find_db(f"a/{FIND}", {1: {"fft": 1}})
    [file] = merged(f"a/{FIND}", to="merged.ufdb.txt")
    assert "only under names like" in file.notes[0]


def test_a_merge_waits_for_miopen_and_keeps_what_it_wrote(tmp_path, monkeypatch):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    (lock := tmp_path / "miopen-lockfiles" / f"0f3c_{PERF}.lock").parent.mkdir()
    (output := tmp_path / "user" / PERF).parent.mkdir()
    (tmp_path / PERF).write_text("ours=Solver:1\n")
    miopen = (
        "import fcntl, sys, time; fcntl.lockf(held := open(sys.argv[1], 'w'), fcntl.LOCK_EX);"
        "print(flush=True); time.sleep(0.3); open(sys.argv[2], 'w').write('theirs=Solver:2\\n')"
    )
    command = [sys.executable, "-c", miopen, lock, output]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        process.stdout.readline()
        merged(tmp_path / PERF, to=output)
    assert output.read_text() == "ours=Solver:1\ntheirs=Solver:2\n"
