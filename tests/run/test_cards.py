"""Which cards tests get."""

from pathlib import Path

SHOW = 'echo "[$HIP_VISIBLE_DEVICES]"'


def seen(outcome):
    logs = {name: result["details"].get("log") for name, result in outcome.results.items()}
    return {name: Path(log).read_text().strip("[]\n") for name, log in logs.items() if log}


def test_paddles_labels_and_rules_set_the_width(run, ctests, write):
    folder = ctests(
        one=SHOW,
        test_dist_x=SHOW,
        two=(SHOW, "LABELS RUN_TYPE=DIST:NIGHTLY"),
        every=(SHOW, "LABELS RUN_TYPE=EXCLUSIVE"),
        host=(SHOW, "LABELS host"),
        own=(SHOW, "ENVIRONMENT HIP_VISIBLE_DEVICES=0,1,2"),
        volta=SHOW,
    )
    write(
        "opvet.toml",
        """
        [[run.rule]]
        label = "host"
        cards = 0
        [[run.rule]]
        match = "vol*"
        arch = "sm_70"
        [[run.rule]]
        match = "typo"
        cards = 2
        """,
    )
    outcome = run(folder, "--paddle-summary", devices="hip:4,5,6,7")
    masks = seen(outcome)
    assert (masks.pop("host"), masks["every"]) == ("-1", "4,5,6,7")
    widths = {name: len(set(mask) & set("4567")) for name, mask in masks.items()}
    assert widths == {"one": 1, "test_dist_x": 2, "two": 2, "own": 3, "every": 4}
    assert (outcome.code, outcome.statuses["volta"]) == (0, "skipped")
    assert "needs sm_70" in outcome.results["volta"]["message"]
    assert "rules that match no test: typo" in outcome.stdout
    assert "ipipe_log_param_2_Cards_TestCases_Count: 2\n" in outcome.stdout
    assert "ipipe_log_param_-1_TestCases_Total_Time: 0s\n" in outcome.stdout


def test_too_few_cards_is_an_error_unless_the_skip_is_allowed(run, ctests):
    folder = ctests(two=("true", "LABELS RUN_TYPE=DIST"), rg=("true", "RESOURCE_GROUPS 2,gpus:1"))
    for devices in ("cpu", "cuda:0"):
        outcome = run(folder, devices=devices)
        assert (outcome.code, set(outcome.statuses.values())) == (8, {"error"})
    assert run(folder, "--allow-skip").code == 5


def test_resource_ids_can_be_positions_in_the_mask(run, ctests, write):
    write("opvet.toml", 'run.resource-ids = "position"')
    check = 'test "$CTEST_RESOURCE_GROUP_0_GPUS" = "id:0,slots:2;id:1,slots:1"'
    folder = ctests(pair=(check, "RESOURCE_GROUPS gpus:2,gpus:1,disks:1"))
    assert run(folder, devices="cuda:6,7").code == 0


def test_slots_let_tests_share_a_card(run, ctests):
    meet = "touch {}; until test -e {}; do sleep 0.01; done"
    folder = ctests(a=meet.format("a", "b"), b=meet.format("b", "a"))
    assert run(folder, "--timeout=0.3", devices="cuda:0").code == 8
    for name in "ab":
        (folder / name).unlink()
    assert run(folder, "--timeout=20", "--slots=2", devices="cuda:0").code == 0


def test_a_bad_card_is_retired(run, ctests):
    folder = ctests(**{f"t{n}": "sleep 0.02; test $HIP_VISIBLE_DEVICES != 5" for n in range(40)})
    outcome = run(folder, "--retries=1", devices="hip:4,5,6")
    assert outcome.code == 0
    assert 3 <= list(outcome.statuses.values()).count("flaky") < 12
    assert any(note.startswith("retired hip:5") for note in outcome.report["notes"])


def test_a_bad_card_is_retired_without_retries(run, ctests):
    folder = ctests(**{f"t{n}": "sleep 0.02; test $HIP_VISIBLE_DEVICES != 5" for n in range(60)})
    outcome = run(folder, devices="hip:4,5")
    assert outcome.code == 8
    assert 2 <= list(outcome.statuses.values()).count("fail") < 10
    assert "its first failures stand" in outcome.stdout
    assert any(note.startswith("retired hip:5") for note in outcome.report["notes"])


def test_a_broken_build_puts_no_card_in_doubt(run, ctests):
    outcome = run(ctests(**{f"t{n}": "false" for n in range(20)}), devices="hip:4,5")
    assert {result["details"]["attempts"] for result in outcome.results.values()} == {1}


def test_a_card_that_dies_late_is_retired_despite_an_early_flake(run, ctests):
    fails = "case $(echo >>used; wc -l <used) in 1|[3-9]?|???) exit 1;; esac"
    command = f"sleep 0.01; test $HIP_VISIBLE_DEVICES = 4 || {fails}"
    folder = ctests(**{f"t{n}": command for n in range(150)})
    outcome = run(folder, "--retries=1", devices="hip:4,5")
    assert list(outcome.statuses.values()).count("flaky") < 20
    assert any(note.startswith("retired hip:5") for note in outcome.report["notes"])


def test_flaky_tests_do_not_retire_a_sound_card(run, ctests):
    tests = {f"t{n}": "true" if n % 5 else f"! mkdir {n}" for n in range(60)}
    outcome = run(ctests(**tests), "--retries=1", devices="hip:0,1")
    assert list(outcome.statuses.values()).count("flaky") == 12
    assert "retired" not in outcome.stdout


def test_each_command_of_a_list_has_a_card_to_itself(run, write):
    hold = "mkdir $HIP_VISIBLE_DEVICES && sleep 0.05 && rmdir $HIP_VISIBLE_DEVICES"
    header = "#!/usr/bin/env bash\n# opvet: one command per line\n"
    names = "".join(f"# name: n{n}\n\n# why\n{hold}\n" for n in range(4))
    outcome = run(write("t.sh", f"{header}{names}[[ a == b ]]\n"), "--slots=4", devices="hip:2,3")
    assert outcome.statuses == {**{f"n{n}": "pass" for n in range(4)}, "[[ a == b ]]": "fail"}
    assert run(write("bare.sh", "# opvet: one command per line\ntrue\ntrue")).statuses == {
        "true": "pass",
        "true#2": "pass",
    }
    assert run(write("empty.sh", header)).code == 5
