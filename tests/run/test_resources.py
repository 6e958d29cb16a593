"""CTest's RESOURCE_GROUPS, with and without a resource spec file."""

import json
import random
import re
import subprocess
from collections import Counter
from pathlib import Path

import pytest

SHOW = "env | grep -E 'CTEST_RESOURCE|(HIP|CUDA)_VISIBLE'"


@pytest.fixture
def spec(write):
    def spec(**kinds):
        local = {
            kind: [{"id": name, "slots": count} for name, count in slots.items()]
            for kind, slots in kinds.items()
        }
        text = json.dumps({"version": {"major": 1, "minor": 0}, "local": [local]})
        return f"--resource-spec-file={write('spec.json', text)}"

    return spec


def variables(result):
    lines = Path(result["details"]["log"]).read_text().replace("CTEST_RESOURCE_GROUP_", "").split()
    return dict(line.split("=") for line in lines)


def test_a_resource_named_after_an_architecture_is_a_card_of_it(run, ctests, write):
    folder = ctests(
        pair=(SHOW, "RESOURCE_GROUPS 2,gfx90a:1"),
        other=(SHOW, "RESOURCE_GROUPS gfx942:1"),
        nvidia=(SHOW, "RESOURCE_GROUPS sm_80:1"),
    )
    unknown = run(folder, devices="hip:4,5").statuses
    assert unknown == {"pair": "pass", "other": "pass", "nvidia": "skipped"}
    write("opvet.toml", "devices.arch = 'gfx90a:xnack-'")
    outcome = run(folder, devices="hip:4,5")
    assert outcome.statuses == unknown | {"other": "skipped"}
    given = variables(outcome.results["pair"])
    assert (given["HIP_VISIBLE_DEVICES"], given["1_GFX90A"]) == ("4,5", "id:1,slots:1")


def test_a_resource_that_is_ignored_is_named(run, ctests, spec):
    folder = ctests(a=("true", "RESOURCE_GROUPS gpus:1,ports:1"))
    (note,) = run(folder, devices="cuda:0").report["notes"]
    assert re.fullmatch(r'ignored the resource "ports": .* \(a\)', note)
    option = spec(gpus={"0": 1, "7": 1}, ports={"80": 1})
    (note,) = run(folder, option, devices="cuda:0").report["notes"]
    assert note.startswith("ignored gpus 7 of")


@pytest.mark.parametrize("named_by", ["the option", "the build"])
def test_shares_of_a_card_run_side_by_side(run, ctests, spec, named_by):
    meet = "touch {}; until test -e {}; do sleep 0.01; done"
    option = spec(gpus={"0": 100})
    folder = ctests(
        'set(CTEST_RESOURCE_SPEC_FILE "../spec.json")' * (named_by == "the build"),
        **{a: (meet.format(a, b), "RESOURCE_GROUPS 1,gpus:50") for a, b in ("ab", "ba")},
    )
    options = [option] * (named_by == "the option")
    assert run(folder, *options, "-j2", "--timeout=30", devices="cuda:0").code == 0


def test_ids_may_be_the_numbers_that_a_program_sees(run, ctests, spec):
    folder = ctests(big=(SHOW, "RESOURCE_GROUPS gpus:8"))
    (result,) = run(folder, spec(gpus={"0": 4, "1": 8}), devices="cuda:6,7").results.values()
    given = variables(result)
    assert (given["CUDA_VISIBLE_DEVICES"], given["0_GPUS"]) == ("7", "id:7,slots:8")


def test_what_fits_is_what_ctest_runs_and_no_slot_is_given_twice(run, ctests, spec):
    draw = random.Random(0)
    stock = {"gpus": {"0": 4, "1": 6}, "ports": {"a": 1, "b": 2}}

    def groups():
        kinds = ["gpus"] * 8 + ["ports"] * 3 + ["absent"]
        asks = (f"{draw.choice(kinds)}:{draw.choice([1, 1, 2, 3, 5])}" for _ in range(9))
        made = (f"{draw.randint(1, 2)},{next(asks)}" for _ in range(draw.randint(1, 3)))
        return f'RESOURCE_GROUPS "{";".join(made)}"'

    command = f"{SHOW}; date +from=%s%N; sleep 0.02; date +to=%s%N"
    folder, option = ctests(**{f"t{n}": (command, groups()) for n in range(80)}), spec(**stock)
    ours = run(folder, option, "-j8", devices="cuda:0,1").results
    theirs = subprocess.run(
        ["ctest", "-j8", *option.split("=")], cwd=folder, capture_output=True, text=True
    )
    passed = {name for name, result in ours.items() if result["status"] == "pass"}
    assert passed == set(re.findall(r"(t\d+) \.+ +Passed", theirs.stdout))
    assert 20 < len(passed) < 70
    steps = []
    for given in (variables(ours[name]) for name in passed):
        taken = Counter()
        for group in range(int(given["COUNT"])):
            kind = given[str(group)]
            name, slots = re.fullmatch(
                r"id:(.),slots:(.)", given[f"{group}_{kind.upper()}"]
            ).groups()
            taken[kind, name] += int(slots)
            assert kind != "gpus" or name in given["CUDA_VISIBLE_DEVICES"]
        steps += [(int(given["from"]), 1, taken), (int(given["to"]), -1, taken)]
    held = Counter()
    for _, sign, taken in sorted(steps, key=lambda step: step[:2]):
        held.update({unit: sign * slots for unit, slots in taken.items()})
        assert all(slots <= stock[kind][name] for (kind, name), slots in held.items())


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("{", "truncated"),
        ('{"version": {"major": 2, "minor": 0}, "local": [{}]}', "$.version.major"),
        ('{"version": {"major": 1, "minor": 0}, "local": [{"gpus": [{"id": 0}]}]}', ".id"),
    ],
)
def test_a_bad_spec_file_is_named(run, ctests, write, text, cause):
    outcome = run(ctests(a="true"), "--resource-spec-file", write("spec.json", text))
    assert (outcome.code, "spec.json" in outcome.stderr, cause in outcome.stderr) == (2, True, True)


def test_a_name_that_only_contains_a_cards_is_no_card(run, ctests, spec):
    kinds = ["input_files", "sdcard", "usb_devices", "network_cards"]
    folder = ctests(**{kind: (SHOW, f"RESOURCE_GROUPS {kind}:1") for kind in kinds})
    assert len(run(folder, devices="cuda:0").report["notes"]) == len(kinds)
    outcome = run(folder, spec(**{kind: {"a": 1} for kind in kinds}), devices="cuda:0")
    for kind in kinds:
        assert variables(outcome.results[kind])[f"0_{kind.upper()}"] == "id:a,slots:1"
