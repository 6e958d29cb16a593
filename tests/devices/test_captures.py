"""Real tools' output, replayed by stand-in executables."""

import pytest

GIB = 2**30

CAPTURES = [
    ("nvidia-list-1", "nvidia-smi -L", "nvidia", 1),
    ("nvidia-list-2", "nvidia-smi -L", "nvidia", 8),
    ("nvidia-list-3", "nvidia-smi -L", "nvidia", 20),
    ("nvidia-list-4", "nvidia-smi -L", "nvidia", 7),
    *(
        (f"amd-rocm-smi-json-{n}", "rocm-smi *--json", "amd", c)
        for n, c in enumerate([6, 4, 1, 1, 1, 1], 1)
    ),
    ("amd-rocm-smi-i-1", "rocm-smi --showid", "amd", 1),
    ("amd-rocm-smi-i-2", "rocm-smi --showid", "amd", 2),
    ("amd-rocm-smi-uniqueid-1", "rocm-smi *", "amd", 2),
    ("amd-rocm-smi-1", "rocm-smi", "amd", 1),
    ("amd-amd-smi-list-1", "amd-smi list", "amd", 2),
    ("dcu-rocm-smi-json-1", "rocm-smi *--json", "hygon", 1),
    ("dcu-rocm-smi-1", "rocm-smi", "hygon", 4),
    ("dcu-rocm-smi-2", "rocm-smi", "hygon", 8),
    ("dcu-hy-smi-1", "hy-smi", "hygon", 8),
    ("dcu-hy-smi-meminfo-1", "hy-smi --showmeminfo all", "hygon", 8),
    ("kunlun-xpu_smi-1", "xpu_smi", "kunlun", 2),
    ("kunlun-xpu-smi-1", "xpu-smi", "kunlun", 8),
    *(
        (f"ascend-npu-smi-info-{n}", "npu-smi info", "ascend", c)
        for n, c in enumerate([4, 8, 8, 2], 1)
    ),
    ("ascend-npu-smi-info-m-1", "npu-smi info -m", "ascend", 4),
    ("ascend-npu-smi-info-m-2", "npu-smi info -m", "ascend", 8),
    ("intel-xpu-smi-discovery-1", "xpu-smi discovery", "intel", 1),
    ("intel-xpu-smi-discovery-json-1", "xpu-smi discovery -j", "intel", 1),
    ("ipu-gc-monitor-1", "gc-monitor", "graphcore", 4),
    ("ipu-gc-info-1", "gc-info --list-devices", "graphcore", 4),
]


@pytest.fixture
def capture(public_data):
    return lambda name: (public_data / "smi" / f"{name}.txt").read_text()


@pytest.mark.parametrize("any_arguments", [False, True])
@pytest.mark.parametrize(("name", "command", "vendor", "count"), CAPTURES)
def test_every_card_is_found_once(tools, capture, name, command, vendor, count, any_arguments):
    tools.add(f"{command.split()[0]} *" if any_arguments else command, capture(name))
    machine = tools.discover()
    assert not machine.problems
    assert [card.vendor for card in machine.cards] == [vendor] * count
    if vendor != "nvidia":
        assert [card.id for card in machine.cards] == list(map(str, range(count)))


@pytest.mark.parametrize(
    ("name", "command", "gib", "arch"),
    [
        ("amd-rocm-smi-json-1", "rocm-smi *", 32, "gfx908"),
        ("amd-rocm-smi-json-4", "rocm-smi *", 12, "gfx1031"),
        ("amd-rocm-smi-json-5", "rocm-smi *", 32, "gfx906"),
        ("amd-rocm-smi-json-6", "rocm-smi *", 16, "gfx1101"),
        ("dcu-rocm-smi-json-1", "rocm-smi *", 64, None),
        ("dcu-hy-smi-meminfo-1", "hy-smi *", 64, None),
        ("kunlun-xpu_smi-1", "xpu_smi", 32, "R300"),
        ("kunlun-xpu-smi-1", "xpu-smi", 96, "P800"),
        ("ascend-npu-smi-info-1", "npu-smi info", 8, "310"),
        ("ascend-npu-smi-info-4", "npu-smi info", 64, "910B2C"),
    ],
)
def test_memory_and_architecture(tools, capture, name, command, gib, arch):
    tools.add(command, capture(name))
    card = tools.discover().cards[0]
    assert (round(card.memory / GIB), card.arch) == (gib, arch)


def test_partitioned_cards_give_only_their_slices(tools, capture):
    tools.add("nvidia-smi -L", capture("nvidia-list-3"))
    assert [card.id[:3] for card in tools.discover().cards] == ["GPU"] * 4 + ["MIG"] * 16


def test_nvidia_memory_may_be_unreadable(tools, capture):
    tools.add("nvidia-smi -L", capture("nvidia-list-3").partition("GPU 2")[0])
    tools.add("nvidia-smi --query*", capture("nvidia-query-2"))
    assert [card.memory >> 20 for card in tools.discover().cards] == [16376, 24576]
    tools.add("nvidia-smi --query*", capture("nvidia-query-1"))
    assert [card.memory for card in tools.discover().cards] == [None, None]
