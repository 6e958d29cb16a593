import pytest

from opvet.errors import UsageError
from opvet.tuning.workload import Workload

pytest.importorskip("torch")

NETWORKS = """
import torch
from torch import nn
from torch.nn import functional

print("loading")

class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem = nn.Conv2d(3, 8, 3, padding="same")
        self.norm = nn.BatchNorm2d(8)
        self.up = nn.ConvTranspose2d(8, 4, 3, 2, 1, 1, groups=2).requires_grad_(False)
        self.taps = nn.Parameter(torch.ones(2, 4, 5))
        self.unused = nn.Conv2d(1, 1, 1)

    def forward(self, x, steps):
        assert steps.dtype == torch.int64
        return functional.conv1d(self.up(self.norm(self.stem(x))).flatten(2), self.taps)

volume = nn.Conv3d(2, 4, (1, 3, 3)).half().requires_grad_(False)
last = nn.Conv2d(4, 4, 3).to(memory_format=torch.channels_last).requires_grad_(False)
dilated = nn.Conv2d(4, 4, 3, groups=2, dilation=2)
double = nn.Conv2d(4, 4, 3).double()
number = lambda: 3
"""


@pytest.fixture
def trace(site):
    site.write("networks.py", NETWORKS)
    return lambda text: Workload([text]).problems


def test_a_module_gives_the_passes_of_a_training_step(trace, capsys):
    problems = trace("networks.py:Net@2x3x16x16,2:int64")
    assert [problem.keys()[0] for problem in problems] == [
        "3-16-16-3x3-8-16-16-2-1x1-1x1-1x1-0-NCHW-FP32-F",
        "8-16-16-3x3-3-16-16-2-1x1-1x1-1x1-0-NCHW-FP32-W",
        "8-16-16-3x3-4-32-32-2-1x1-2x2-1x1-0-NCHW-FP32-B_g2",
        "4-32-32-3x3-8-16-16-2-1x1-2x2-1x1-0-NCHW-FP32-F_g2",
        "4-1-1024-1x5-2-1-1020-2-0x0-1x1-1x1-0-NCHW-FP32-F",
        "2-1-1020-1x5-4-1-1024-2-0x0-1x1-1x1-0-NCHW-FP32-B",
        "2-1-1020-1x5-4-1-1024-2-0x0-1x1-1x1-0-NCHW-FP32-W",
    ]
    assert not capsys.readouterr().out


def test_an_input_larger_than_any_memory_is_traced_from_an_imported_module(trace):
    [problem] = trace("networks:volume@65536x2x512x1024x1024")
    assert problem.keys()[0] == (
        "2-512-1024-1024-1x3x3-4-512-1022-1022-65536-0x0x0-1x1x1-1x1x1-0-NCDHW-FP16-F"
    )


def test_channels_last_counts_only_when_pytorch_is_told_to_use_it(trace, monkeypatch):
    assert trace("networks.py:last@1x4x8x8")[0].layouts[0] == "NCHW"
    monkeypatch.setenv("PYTORCH_MIOPEN_SUGGEST_NHWC", "1")
    assert trace("networks.py:last@1x4x8x8")[0].layouts[0] == "NHWC"


@pytest.mark.parametrize("name", ["dilated", "double"])
def test_layers_that_pytorch_keeps_from_miopen_are_unsupported(trace, name):
    assert "PyTorch does not use MIOpen" in trace(f"networks.py:{name}@1x4x8x8")[0].unsupported


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("networks.py:last", "needs an input shape"),
        ("networks.py:last@1xfour", "bad input"),
        ("networks.py:last@1x4:Tensor", "bad input"),
        ("networks.py:lost@1x4x8x8", 'did you mean "last"'),
        ("networks.py:number@1", "not a torch.nn.Module"),
        ("networks.py:last@1x5x8x8", "cannot trace: RuntimeError"),
        ("absent.py:Net@1", "No such file"),
    ],
)
def test_a_module_that_cannot_be_traced_is_an_error(trace, text, cause):
    with pytest.raises(UsageError, match=cause):
        trace(text)
