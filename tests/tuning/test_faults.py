"""Damaged input, limits, and faults of the machine."""

import fcntl
import os
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest
from click.testing import CliRunner
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from opvet import compression
from opvet.cli import main
from opvet.errors import UsageError
from opvet.tuning import reading, records, sqlite
from opvet.tuning.lists import Listing
from opvet.tuning.merge import merge
from opvet.tuning.problem import parse_find_key

PERF, BINARY = "gfx906_60.HIP.3_2_0_abc.udb.txt", "gfx906_60_1.1.0.udb"
LINES = [
    "MIOpenDriver convfp16 -n 2 -c 8 -H 10 -W 12 -k 16 -u 2 -g 2 -m trans --in_layout NHWC -F 1",
    "test_conv2d --half --input 2 8 9 9 --weights 4 8 3 3 --pads_strides_dilations 1 1 2 2 1 1",
    "8-10-12-3x3-16-10-12-1-1x1-1x1-1x1-0-NHWC-NHWC-NHWC-FP32-B_g2",
    "2x8x10x12x1x3x3x1x16x1x1x1x0x1x1x0x1x1x0x0x1xNCHWxFP32xW",
]

shared_folder = settings(suppress_health_check=[HealthCheck.function_scoped_fixture])


@settings(max_examples=150)
@given(
    st.sampled_from(LINES),
    st.integers(0, 90),
    st.integers(0, 3),
    st.text("019-x '#Nc\\", max_size=2),
)
def test_a_damaged_line_is_refused_or_gives_keys_that_read_back(line, place, length, noise):
    try:
        found = Listing("list", [line[:place] + noise + line[place + length :]]).problems
    except UsageError as error:
        found, message = [], error.message
    else:
        message = "list:1: "
    assert message.startswith("list:1: ")
    for problem in found:
        assert parse_find_key(problem.keys()[0]).keys() == problem.keys()


@shared_folder
@given(
    st.dictionaries(
        st.integers(1, 9),
        st.dictionaries(
            st.sampled_from("AB"), st.text("1,<: é", max_size=4).map(str.strip), min_size=1
        ),
        min_size=1,
    ),
    st.sampled_from(["\n", "\r\n", " \n\n"]),
)
def test_a_text_database_keeps_its_records_however_it_is_saved(site, parameters, ending):
    text = site.perf_db(PERF, parameters).read_text()
    path = site.write(PERF, "\ufeff" + text.replace("\n", ending))
    assert {key: records.perf_items(record) for key, record, _ in records.scan(path, [])} == {
        site.perf_key(batch): {solver: f"{solver}:{value}" for solver, value in solvers.items()}
        for batch, solvers in parameters.items()
    }


def test_utf16_is_named_even_after_utf8_lines(site):
    site.standard()
    log = f"MIOpen(HIP): Command [LogCmdConvolution] ./bin/{site.command(1)}\n"
    site.write("a.log", log.encode() + log.replace("-n 1", "-n 4").encode("utf-16"))
    with pytest.raises(UsageError, match=r"a\.log:2: not UTF-8"):
        site.audit(problems=["a.log"])
    path = Path("db/gfx906_60.db.txt")
    path.write_text(path.read_text(), encoding="utf-16")
    with pytest.raises(UsageError, match="not UTF-8"):
        site.audit()


def test_lines_and_compressed_files_have_limits(site, monkeypatch):
    monkeypatch.setattr(compression, "_FREE", 1000)
    monkeypatch.setattr(reading, "_LONGEST_LINE", 1000)
    for name in ("a.log.bz2", "a.log"):
        with pytest.raises(UsageError, match="too large"):
            list(reading.lines(site.write(name, "x" * 100_000)))


def test_a_verdict_from_a_damaged_find_record_is_uncertain(site):
    site.standard()
    site.find_db("db/gfx906_60.HIP.fdb.txt", {1: {"ConvAsm3x3U": "?", "GemmFwdRest": 2}})
    [result] = site.audit(1).results
    assert "unreadable" in result.details["uncertain"]


def test_a_link_to_nowhere_is_reported(site):
    site.standard()
    Path("db", PERF).symlink_to("absent")
    assert any("leads to no file" in note for note in site.audit().notes)


@pytest.mark.parametrize("script", ["layers.txt", "db/{arch}.db.txt"])
def test_the_script_never_replaces_an_input(site, script):
    site.standard()
    before = site.snapshot()
    arguments = f"tuning audit layers.txt --db db --arch gfx906_60 --script {script}"
    done = CliRunner().invoke(main, arguments.split())
    assert (done.exit_code, site.snapshot()) == (2, before)
    assert "both an input and the output" in done.output


def test_a_database_cut_inside_its_last_page_is_refused(site):
    path = site.perf_db(BINARY, {1: {"A": "1"}})
    os.truncate(path, path.stat().st_size - 1)
    with pytest.raises(UsageError, match="truncated"):
        sqlite.read(path)


def test_what_a_killed_writer_left_half_done_is_neither_read_nor_replaced(site):
    site.perf_db("live.udb", {batch: {"A": "old" * 500} for batch in range(1, 50)})
    with closing(sqlite3.connect("live.udb")) as database:
        database.execute("PRAGMA cache_size = 1")
        database.execute("UPDATE perf_db SET params = replace(params, 'old', 'new')")
        for end in ("", "-journal"):
            shutil.copy(f"live.udb{end}", BINARY + end)
    assert b"new" in Path(BINARY).read_bytes()
    assert set(sqlite.read(Path(BINARY))[0].values()) == {"A:" + "old" * 500}
    with pytest.raises(UsageError, match="in use"):
        merge([Path("live.udb")], Path(BINARY))


def test_parameters_that_were_cut_short_lose_a_conflict(site):
    whole = site.perf_db(f"b/{PERF}", {1: {"A": "16,32"}})
    cut = site.write(f"a/{PERF}", whole.read_text()[:-2])
    [file] = merge([cut, whole], Path(PERF))
    assert Path(PERF).read_text() == whole.read_text()
    assert "cut short" in file.notes[0]


def test_two_merges_at_once_keep_the_records_of_both(site, monkeypatch):
    first, second = (site.perf_db(f"{n}/{PERF}", {n: {"A": "1"}}) for n in (1, 2))
    lock = fcntl.flock

    def let_the_other_go_first(descriptor, operation):
        monkeypatch.setattr(fcntl, "flock", lock)
        merge([second], Path("user", PERF))
        lock(descriptor, operation)

    monkeypatch.setattr(fcntl, "flock", let_the_other_go_first)
    merge([first], Path("user", PERF))
    assert Path("user", PERF).read_text() == first.read_text() + second.read_text()


def test_a_full_disk_replaces_no_file_of_a_merge(site):
    find = PERF.replace("udb", "ufdb")
    for folder, batch in (("tuned", 1), ("user", 2)):
        site.perf_db(f"{folder}/{PERF}", {batch: {"A": "1"}})
    site.find_db(f"tuned/{find}", {1: {"fft": 1}})
    before = Path("user", PERF).read_bytes()
    Path("user", find).symlink_to("/dev/full")
    with pytest.raises(UsageError, match="No space left"):
        merge([Path("tuned")], Path("user"))
    assert Path("user", PERF).read_bytes() == before
