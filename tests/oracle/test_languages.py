"""Which language a reference is taken to be written in."""

import numpy as np
import pytest
import scipy.special
import torch

import opvet
from opvet.oracle import CannotFollow
from opvet.oracle.frontends import NUMPY, PYTORCH, candidates


@pytest.mark.parametrize("backend", ["numpy", "torch"])
def test_a_librarys_own_object_shows_its_language(backend):
    class Block(torch.nn.Module):
        pass

    for function in (np.exp, np.sum, scipy.special.erf):
        assert candidates(function, backend) == [NUMPY]
    for function in (Block(), torch.ops.aten.exp, torch.ops.aten.exp.default):
        assert candidates(function, backend) == [PYTORCH]


def test_a_plain_function_is_first_tried_in_the_language_of_the_kernel():
    assert candidates(lambda x: x, "torch") == [PYTORCH, NUMPY]
    assert candidates(lambda x: x, "paddle") == [NUMPY, PYTORCH]


def test_a_numpy_reference_is_told_of_its_own_missing_rule():
    with pytest.raises(CannotFollow, match=r"np\.unwrap"):
        opvet.check(lambda x: np.unwrap(x), torch.clone, example=torch.ones(3))
