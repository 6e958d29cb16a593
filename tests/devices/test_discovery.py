import json

import pytest

from opvet.errors import UsageError

NVIDIA = "".join(f"GPU {n}: NVIDIA H100 (UUID: GPU-{c * 4})\n" for n, c in enumerate("abcd"))
AMD = json.dumps({f"card{n}": {"Unique ID": f"0xa{n}", "GFX Version": "gfx9010"} for n in range(8)})


def ids(machine):
    return [card.id for card in machine.cards]


def masks(machine, *positions):
    changes = machine.environment([machine.cards[position] for position in positions])
    return {
        name.removesuffix("_VISIBLE_DEVICES"): v
        for name, v in changes.items()
        if "OPVET" not in name
    }


def test_no_tool_means_the_cpu(tools):
    machine = tools.discover(HIP_VISIBLE_DEVICES="0")
    assert (ids(machine), masks(machine, 0)) == (["cpu"], {})
    assert "HIP_VISIBLE_DEVICES is set" in machine.notes[1]


@pytest.mark.parametrize("tool", ["nvidia-smi", "rocm-smi", "xpu-smi", "npu-smi", "gc-info"])
@pytest.mark.parametrize(
    ("script", "cause"),
    [
        ("echo no driver >&2; exit 9", "exited with 9: no driver"),
        ("echo '{ surprise'", "no card in a known form: { surprise"),
        ("true", "no output"),
        ("/bin/sleep 30 & wait", "no answer in 0.2 s"),
    ],
)
def test_a_broken_tool_is_not_a_machine_without_cards(tools, tool, script, cause):
    tools.add(f"{tool} *", script=script)
    machine = tools.discover(config="devices.timeout = 0.2" if "sleep" in script else "")
    (problem,) = machine.problems.values()
    assert cause in problem
    assert not machine.cards


def test_a_card_without_its_tool_is_not_the_cpu(tools, tmp_path):
    (tmp_path / "davinci0").touch()
    assert "npu-smi is not in PATH" in tools.discover().problems["ascend"]


def test_nvidia_details_survive_an_old_driver(tools):
    tools.add("nvidia-smi -L", NVIDIA)
    tools.add("nvidia-smi *total --format=csv", "uuid, memory.total [MiB]\nGPU-aaaa, 1024 MiB\n")
    assert (tools.discover().cards[0].memory, tools.discover().cards[0].arch) == (2**30, None)
    tools.add("nvidia-smi *compute_cap*", "uuid, compute_cap\nGPU-aaaa, 9.0\n")
    assert tools.discover().cards[0].arch == "sm_90"


@pytest.mark.parametrize(
    ("mask", "expected"),
    [
        ("3,1", ["3", "1"]),
        ("GPU-cc, GPU-aaaa", ["GPU-cc", "GPU-aaaa"]),
        ("2,-1,1", ["2"]),
        ("2,9,1", ["2"]),
        ("1,GPU-bbbb", ["1"]),
        ("", ["cpu"]),
        ("-1", ["cpu"]),
        ("7", []),
    ],
)
def test_an_inherited_cuda_mask_gives_its_own_tokens(tools, mask, expected):
    tools.add("nvidia-smi -L", NVIDIA)
    machine = tools.discover(CUDA_VISIBLE_DEVICES=mask)
    assert (ids(machine), bool(machine.problems)) == (expected, not expected)


@pytest.mark.parametrize(
    ("inherited", "cards", "second"),
    [
        ({}, list("01234567"), {"HIP": "1"}),
        ({"ROCR": "4,6"}, ["4", "6"], {"ROCR": "6", "HIP": "0"}),
        ({"ROCR": "2,GPU-00000000000000a5"}, ["2", "GPU-00000000000000a5"], None),
        ({"ROCR": "4,5,6", "HIP": "0,2"}, ["0", "2"], {"HIP": "2"}),
        ({"CUDA": "3,5"}, ["3", "5"], {"HIP": "5", "CUDA": None}),
        ({"HIP": "3,5", "CUDA": ""}, ["3", "5"], {"HIP": "5", "CUDA": None}),
        ({"HIP": "", "CUDA": "3,5"}, ["cpu"], None),
        ({"CUDA": ""}, ["cpu"], None),
        ({"ROCR": "1", "HIP": "1"}, [], None),
        ({"ROCR": ""}, ["cpu"], None),
    ],
)
def test_hip_masks_are_layered(tools, inherited, cards, second):
    tools.add("rocm-smi *--json", AMD)
    machine = tools.discover(**{f"{name}_VISIBLE_DEVICES": v for name, v in inherited.items()})
    assert ids(machine) == cards
    assert second is None or masks(machine, 1) == second


def test_a_jetson_is_masked_by_its_index(tools):
    tools.add("nvidia-smi -L", "GPU 0: Orin (nvgpu) (UUID: 11111111-2222-3333-4444-555555555555)\n")
    assert masks(tools.discover(), 0)["CUDA"] == "0"


def test_named_hip_cards_are_not_shifted_by_an_inherited_rocr_mask(tools):
    assert masks(tools.discover("hip:4,5"), 1) == {"HIP": "5"}
    assert masks(tools.discover("hip:5", ROCR_VISIBLE_DEVICES="4,5"), 0) == {
        "HIP": "5",
        "ROCR": None,
    }
    assert masks(tools.discover("hip:1", ROCR_VISIBLE_DEVICES="4,5"), 0) == {"HIP": "1"}
    with pytest.raises(UsageError, match="hides"):
        tools.discover("hip:7", ROCR_VISIBLE_DEVICES="4,5")


def test_hip_numbers_follow_the_drivers_nodes(tools):
    cards = {
        "card0": {"Node ID": "3", "Card Series": "B"},
        "card1": {"Node ID": "2", "Card Series": "A"},
    }
    tools.add("rocm-smi *--json", "WARNING: low power\n" + json.dumps(cards))
    assert [(card.id, card.name) for card in tools.discover().cards] == [("0", "A"), ("1", "B")]


def test_the_drivers_topology_leaves_out_what_a_container_cannot_open(tools, tmp_path):
    tools.add("rocm-smi *--json", AMD)
    (tmp_path / "dri").mkdir()
    for node, simds, version in ((0, 0, 0), (2, 8, 90010), (3, 8, 90006), (10, 8, 110001)):
        bank = tmp_path / f"nodes/{node}/mem_banks/0"
        bank.mkdir(parents=True)
        (bank / "properties").write_text("size_in_bytes 4096\n")
        (bank.parents[1] / "properties").write_text(
            f"simd_count {simds}\ngfx_target_version {version}\ndrm_render_minor {node}\n"
        )
        if node != 3:
            (tmp_path / f"dri/renderD{node}").touch()
    found = [(card.id, card.arch, card.memory) for card in tools.discover().cards]
    assert found == [("0", "gfx90a", 4096), ("1", "gfx1101", 4096)]


def ascend_table(*health):
    return "".join(
        f"| {n + 4}  910B | {word} | 1 2 0 / 0 |\n| 0 | 0000:5A:00.0 | 0  0 / 0  9 / 65536 |\n"
        for n, word in enumerate(health)
    )


def test_ascend_counts_from_zero_ascends_and_avoids_sick_chips(tools):
    tools.add("npu-smi info", ascend_table("OK", "Critical", "Warning"))
    machine = tools.discover()
    assert ids(machine) == ["0", "2"]
    assert masks(machine, 1, 0) == {"ASCEND_RT": "0,2"}
    assert any('"Critical", and is not used' in note for note in machine.notes)
    assert masks(tools.discover("ascend:10,9"), 0, 1) == {"ASCEND_RT": "9,10"}


def test_intel_stacks_are_devices_and_the_selector_is_applied(tools):
    boards = [{"device_id": n, "device_name": "Max"} for n in range(2)]
    tools.add("xpu-smi", "Usage: xpu-smi [Options]")
    tools.add("xpu-smi discovery -j", json.dumps({"device_list": boards}))
    tools.add("xpu-smi discovery -d *", '{"number_of_tiles": 2, "memory_physical_size_byte": "8"}')
    assert [(card.kind, card.memory) for card in tools.discover().cards] == [("intel", 4)] * 4
    assert ids(tools.discover(ZE_FLAT_DEVICE_HIERARCHY="COMPOSITE")) == ["0", "1"]
    machine = tools.discover(ZE_AFFINITY_MASK="2,3", ONEAPI_DEVICE_SELECTOR="level_zero:1")
    assert masks(machine, 0) == {"ZE_AFFINITY_MASK": "3", "ONEAPI_DEVICE_SELECTOR": "level_zero:*"}


def test_kunlun_takes_over_the_other_masks_that_paddle_reads(tools):
    rows = (
        f"|  {n} | 0000:53:00.0 | R300 | x | /dev/xpu | 0 % | 0 / 63 MB | 0 / 9 MB |\n"
        for n in range(4)
    )
    tools.add("xpu_smi", "".join(rows))
    machine = tools.discover(CUDA_VISIBLE_DEVICES="2,3")
    assert masks(machine, 1) == {"XPU": "3", "CUDA": None}
    assert machine.cards[1].position == 3


def test_graphcore_groups_are_not_cards(tools):
    tools.add("gc-info *", "-+- Id: [0], target: [PCIe]\n-+- Id: [1], target: [Multi IPU]\n")
    assert ids(tools.discover()) == ["0"]


def test_a_test_sees_no_card_of_another_kind(tools):
    machine = tools.discover("cuda:0", "hip:1")
    order = {"CUDA_DEVICE_ORDER": "PCI_BUS_ID"}
    assert masks(machine, 0) == {"CUDA": "0", "HIP": "-1", **order}
    assert masks(machine, 1) == {"CUDA": "", "HIP": "1", **order}
    assert masks(tools.discover("cpu"), 0).items() >= {("CUDA", ""), ("HIP", "-1")}


def test_a_kind_alone_looks_only_there(tools):
    tools.add("nvidia-smi *", script="exit 1")
    tools.add("rocm-smi *--json", AMD)
    assert (len(tools.discover("hip").cards), tools.discover("hip").problems) == (8, {})
    assert tools.discover("ascend").problems == {"ascend": "found no ascend card"}


def test_another_vendor_comes_from_the_configuration(tools):
    config = """[devices.vendors.mlu]
        list = "cnmon -l"
        mask = "MLU_VISIBLE_DEVICES"
        pattern = 'Card (?P<id>\\d+): (?P<name>\\w+) (?P<memory>\\d+)'"""
    assert "not found" in tools.discover(config=config).problems["mlu"]
    tools.add("nvidia-smi -L", NVIDIA)
    assert not tools.discover(config=config).problems
    tools.add("cnmon -l", "Cards:\nCard 0: MLU370 2\nCard 1: MLU370 2\n")
    machine = tools.discover(config=config, MLU_VISIBLE_DEVICES="1")
    assert (masks(machine, 0)["MLU"], machine.cards[0].memory) == ("1", 2 << 20)
    assert masks(tools.discover("mlu:7", config=config), 0) == {"MLU": "7"}


@pytest.mark.parametrize(
    ("choice", "cause"),
    [("cdua:0", '"cuda"'), ("hip:", "no ids"), ("hip:0-3", "not an id"), ("hip:1,1", "twice")],
)
def test_a_mistyped_choice_is_refused(tools, choice, cause):
    with pytest.raises(UsageError, match=cause):
        tools.discover(choice)


def test_the_command_lists_cards_and_fails_on_a_broken_tool(tools, cli):
    env = {"PATH": str(tools.folder)}
    tools.add("rocm-smi *--json", AMD)
    outcome = cli("devices", env=env, report=True)
    assert (outcome.code, list(outcome.results)) == (0, list("01234567"))
    assert outcome.results["7"]["details"].items() >= {("kind", "hip"), ("arch", "gfx90a")}
    tools.add("nvidia-smi *", script="echo driver mismatch; exit 18")
    for command, code in ((["devices"], 1), (["run", "."], 2)):
        outcome = cli(*command, env=env)
        assert outcome.code == code
        assert "driver mismatch" in outcome.stdout + outcome.stderr


@pytest.mark.parametrize("choice", ["gpu:2,3", "2,3"])
def test_cards_of_no_kind_get_the_usual_kinds_suggested(cli, choice):
    outcome = cli("devices", "--devices", choice)
    assert outcome.code == 2
    assert "cuda:2,3 or hip:2,3" in outcome.stderr
