"""Whatever a tool prints or a user types, no card is made up and nothing ends in a traceback."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from opvet.config import Config
from opvet.devices import discovery
from opvet.devices.cards import parse_size
from opvet.devices.probe import Probe
from opvet.errors import UsageError

OWN_VENDOR = '[devices.vendors.mlu]\nlist = "cnmon"\nmask = "MLU_VISIBLE_DEVICES"\n'

PIECES = [
    *("GPU 0: A100 (UUID: GPU-a1)", "  MIG 1g.5gb Device 0: (UUID: MIG-b2)", "index, uuid, name"),
    *("NPU ID  Chip ID  Chip Logic ID  Chip Name", "0  0  0  Ascend 910B", "| 0  910B | OK |"),
    *("-+- Id: [0], target: [PCIe], PCI Domain: [0000:3b:00.0]", "00000000:03:00.0 0 0 SN"),
    *("GPU[0] : ", "DCU[1] : ", "GPU: 0", "N/A", "9" * 30, "-1", "é", *" ,|:\n\n\t0"),
]
KEYS = [
    "card0",
    "device_list",
    "device_id",
    "device_name",
    "gpu",
    "cards",
    "ipus",
    "number_of_tiles",
]
documents = st.recursive(
    st.none() | st.integers(-1, 2) | st.sampled_from(["", "0", "N/A"]),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from(KEYS), inner),
    max_leaves=5,
)
replies = st.lists(st.sampled_from(PIECES)).map("".join) | documents.map(json.dumps)


@pytest.mark.parametrize(
    "tool", ["nvidia-smi", "rocm-smi", "amd-smi", "hy-smi", "xpu-smi", "npu-smi", "gc-info"]
)
def test_a_tool_that_answers_gives_cards_or_a_problem_and_never_the_cpu(tools, monkeypatch, tool):
    tools.add(tool)

    @given(replies)
    def check(reply):
        monkeypatch.setattr(Probe, "_run", lambda probe, command: reply)
        machine = tools.discover()
        assert machine.cards or machine.problems
        assert all(card.id and card.kind != "cpu" for card in machine.cards)
        assert len(discovery.report(machine).results) == len(machine.cards) + len(machine.problems)

    check()


@given(st.sampled_from(["hip:", "CUDA :", "kunlun:", ""]), st.text("01a-, :²"))
def test_named_cards_are_those_typed_or_are_refused(tmp_path_factory, kind, ids):
    config = Config("", tmp_path_factory.getbasetemp() / "opvet.toml")
    try:
        machine = discovery.discover(config, [kind + ids], {"PATH": ""})
    except UsageError:
        return
    assert [card.id for card in machine.cards] == ids.replace(",", " ").split()


@given(st.integers(0, 999), st.sampled_from("KMGT"), st.sampled_from(["", "B", "iB", "ib "]))
def test_sizes_count_in_powers_of_two(count, unit, tail):
    assert parse_size(f"{count} {unit.lower()}{tail}") == count << 10 * ("KMGT".index(unit) + 1)


def test_another_vendors_heading_or_apology_is_not_a_card(tools):
    tools.add("cnmon", "ID NAME\r\n0 MLU370\r\nmlu1 MLU370\r\n")
    assert [card.id for card in tools.discover(config=OWN_VENDOR).cards] == ["0", "mlu1"]
    tools.add("cnmon", "No devices were found\n")
    machine = tools.discover(config=OWN_VENDOR)
    assert (machine.cards, list(machine.problems)) == ([], ["mlu"])


def test_the_command_lists_the_cards_that_run_is_set_to_use(cli, tmp_path):
    (tmp_path / "opvet.toml").write_text("[profile.rocm.run]\ndevices = ['hip:4,5']\n")
    assert list(cli("devices", "--profile", "rocm", report=True).results) == ["4", "5"]
