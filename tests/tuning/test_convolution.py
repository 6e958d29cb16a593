import subprocess
import sys

import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

from opvet.convolution import Convolution


@given(st.data(), st.sampled_from([2, 3]), st.booleans(), st.integers(1, 3))
def test_shapes_agree_with_pytorch(data, rank, transposed, groups):
    torch = pytest.importorskip("torch")
    size, kernel, padding, stride, dilation = (
        data.draw(st.tuples(*[st.integers(low, high)] * rank))
        for low, high in ((3, 9), (1, 3), (0, 2), (1, 3), (1, 2))
    )
    extra = tuple(data.draw(st.integers(0, step - 1)) for step in stride) if transposed else ()
    layer = Convolution(
        2, 2 * groups, 3 * groups, size, kernel, padding, stride, dilation, groups, extra
    )
    assume(layer.fits)
    x, weight = torch.zeros(layer.input_shape), torch.zeros(layer.weight_shape)
    y = torch.convolution(
        x, weight, None, stride, padding, dilation, transposed, extra or (0,) * rank, groups
    )
    assert y.shape == layer.output_shape


def test_a_filter_that_does_not_fit_gives_one_as_in_miopen():
    layer = Convolution(1, 1, 1, (1, 9), (4, 4), (0, 0), (2, 2), (1, 1))
    assert (layer.fits, layer.output_size) == (False, (1, 3))


def test_reading_problems_loads_no_numeric_library():
    code = (
        "import sys, opvet.tuning; assert len(opvet.tuning.convolutions(['resnet50'])) == 20;"
        "assert not {'numpy', 'torch'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], check=True)
