"""The dtypes of an operator, asked for by the name that Paddle's tests use."""

import pytest

from opvet.support.lookup import Lookup


def test_a_lists_own_entry_decides_and_its_kernels_stand_in(op_list):
    path = op_list(flatten2="int8", flatten_contiguous_range="int16", sum="bool", add="int32")
    dtypes = Lookup([path], None, "cpu").dtypes
    assert dtypes("flatten_contiguous_range") == ["int16"]
    assert (dtypes("elementwise_add"), dtypes("sum")) == (["int32"], ["bool"])
    assert dtypes("elementwise_add_grad") == dtypes("tanh") == []


@pytest.mark.parametrize("name", ["less", "less_than"])
def test_toml_may_use_either_name_and_covers_the_gradient(here, name):
    path = here("npu.toml", f'[ops]\n{name} = ["int8"]\nadd = ["float32"]\nsum = ["int64"]\n')
    dtypes = Lookup([path], None, "cpu").dtypes
    assert (dtypes("less_than"), dtypes("elementwise_add_grad")) == (["int8"], ["float32"])
    assert (dtypes("reduce_sum"), dtypes("sum")) == (["int64"], [])


def test_kernels_serve_where_there_is_no_list(kernels):
    paths = [kernels("a.cc", "npu", add="float"), kernels("b.cc", "CPU", add="double")]
    assert Lookup(paths, None, "npu:0").dtypes("elementwise_add") == ["float32"]
