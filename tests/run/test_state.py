"""Faults in the state folder lose nothing earlier, and never make a pass."""

import json
import threading

import pytest

from opvet.devices.cards import CPU
from opvet.errors import UsageError
from opvet.results import Result, Status
from opvet.run import state


def record(folder, **statuses):
    journal = state.Journal(folder, ["suite"], list(statuses))
    for name, status in statuses.items():
        journal.add(Result(name, Status(status)))
        journal.over(name)
    journal.close()
    return journal.folder / "results.jsonl"


def test_a_journal_cut_at_any_byte_never_hides_a_failure(tmp_path):
    record(tmp_path, older="pass")
    path = record(tmp_path, good="pass", bad="fail")
    whole = path.read_bytes()
    for length in range(len(whole) + 1):
        path.write_bytes(whole[:length])
        if length < whole.index(b"\n"):
            with pytest.raises(UsageError, match="cannot tell what failed"):
                state.left_to_pass(tmp_path, ["suite"])
        else:
            assert "bad" in state.left_to_pass(tmp_path, ["suite"])


def test_a_damaged_journal_is_not_passed_over_for_an_older_one(tmp_path):
    record(tmp_path, older="fail")
    path = record(tmp_path, bad="fail")
    path.write_bytes(path.read_bytes().replace(b'"fail"', b"\0\0"))
    with pytest.raises(UsageError, match="cannot tell what failed"):
        state.left_to_pass(tmp_path, ["suite"])


@pytest.mark.parametrize(
    "text", [b'{"schema":1,"sec', b"\xff", b'{"schema":1,"seconds":{"":{"a":1e308}}}']
)
def test_a_damaged_history_is_set_aside(run, ctests, tmp_path, text):
    (tmp_path / "h.json").write_bytes(text)
    outcome = run(ctests(a="true"), "--history=h.json")
    assert (outcome.code, "h.json is damaged" in outcome.stdout) == (0, True)
    assert (tmp_path / "h.json.damaged").read_bytes() == text
    assert list(state.History(tmp_path / "h.json", CPU).seconds) == ["a"]


def test_a_file_that_was_never_a_history_stays(write):
    path = write("opvet.toml", "[run]")
    with pytest.raises(UsageError, match="not a file of durations"):
        state.History(path, CPU)
    assert path.read_text() == "[run]"


def test_runs_that_end_at_once_keep_each_others_durations(tmp_path):
    histories = [state.History(tmp_path / "h.json", CPU) for _ in range(16)]
    for number, history in enumerate(histories):
        history.record(str(number), 1)
    threads = [threading.Thread(target=history.save) for history in histories]
    for step in (threading.Thread.start, threading.Thread.join):
        list(map(step, threads))
    assert len(json.loads((tmp_path / "h.json").read_text())["seconds"]["cpu CPU"]) == 16


@pytest.mark.parametrize("blocks", [0, 1, 8], ids=["no temporary file", "no plan", "no results"])
def test_a_full_disk_is_an_error_that_costs_no_earlier_run(cli, ctests, tmp_path, blocks):
    ctests(**{f"test_that_passes_{n}": "true" for n in range(100)})
    folder = tmp_path / "state"
    for _ in range(10 - (blocks > 1)):
        kept = record(folder, older="fail").parent
        kept.rename(f"{str(kept).rpartition('-')[0]}-99999999")  # Its process is gone.
    before = sorted(folder.rglob("*"))
    outcome = cli(shell=f"ulimit -f {blocks}; opvet run build --devices cpu --state state")
    assert (outcome.code, "Traceback" in outcome.stderr) == (2, False), outcome.stderr
    assert set(before) <= set(folder.rglob("*"))
