import itertools
from pathlib import Path

import pytest

from opvet import recording
from opvet.errors import UsageError
from opvet.recording import Call, Recording, Tensor
from opvet.tuning import calls
from opvet.tuning.workload import Workload

X = Tensor((2, 8, 10, 12), (960, 1, 96, 8), "bfloat16", "cpu")
LAYER = {
    "input": X,
    "weight": Tensor((16, 8, 3, 3), (72, 9, 3, 1), "bfloat16", "cpu"),
    "stride": [1, 1],
    "padding": [1],
    "dilation": [1, 1],
    "transposed": False,
    "output_padding": [0, 0],
    "groups": 1,
}


def record(*made):
    common = {"overload": "default", "pass_": "forward", "device": "cpu", "dtype": "bfloat16"}
    found = [Call(operator=f"aten::{name}", arguments=given, **common) for name, given in made]
    Path("calls").mkdir(exist_ok=True)
    recording.write(Path("calls"), Recording(calls=found))
    return Workload(["calls"])


@pytest.mark.parametrize(("suggest", "layout"), [("0", "NCHW"), ("1", "NHWC-NHWC-NHWC")])
def test_the_passes_that_ran_in_their_dtype_and_layout(monkeypatch, suggest, layout):
    monkeypatch.setenv("PYTORCH_MIOPEN_SUGGEST_NHWC", suggest)
    found = record(
        ("convolution", LAYER),
        ("relu", {"self": X}),
        ("convolution_backward", LAYER | {"output_mask": [False, True, True]}),
    )
    assert [problem.keys()[0] for problem in found.problems] == [
        f"8-10-12-3x3-16-10-12-2-1x1-1x1-1x1-0-{layout}-BF16-F",
        f"16-10-12-3x3-8-10-12-2-1x1-1x1-1x1-0-{layout}-BF16-W",
    ]


def test_no_convolution_and_a_damaged_one():
    assert record(("relu", {"self": X})).empty == ["calls"]
    for damage in ({"groups": 3}, {"stride": []}, {"weight": None}):
        with pytest.raises(UsageError, match=r"calls\.json: a call of convolution"):
            record(("convolution", LAYER | damage))


def test_channels_last_is_told_as_pytorch_tells_it():
    torch = pytest.importorskip("torch")
    from torch._prims_common import suggest_memory_format

    for shape in [*itertools.product((1, 3), repeat=4), (2, 3, 1, 4, 5)]:
        for order in itertools.permutations(range(len(shape))):
            x = torch.empty_permuted(shape, order)
            ours = calls._is_channels_last(Tensor(shape, x.stride(), "float32", "cpu"))
            assert ours == (suggest_memory_format(x) != torch.contiguous_format)
