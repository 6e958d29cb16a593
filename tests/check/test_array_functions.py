"""The Array API's operators: PyTorch agrees with their references, and typical faults fail."""

import numpy as np
import pytest
import torch

from opvet.backends.torch.backend import BACKEND
from opvet.checking.cases.case import make_problem
from opvet.dtypes import FLOAT32
from opvet.ops import CATALOGUE

# The references of plain ufuncs are made in ops/operator.py.
FAMILIES = "operator unary manipulation searching special reductions"
NAMES = [
    name
    for name, operator in CATALOGUE.items()
    if getattr(operator.reference, "__module__", "").split(".")[-1] in FAMILIES.split()
]
# docs/defects.md has these.
DEFECTIVE = "sinh cosh i0 i1 fmod remainder sign heaviside acosh atan2 logcumsumexp"


@pytest.mark.parametrize("name", [name for name in NAMES if name in BACKEND.table])
def test_every_case_is_valid_and_torch_agrees(check, name):
    operator = CATALOGUE[name]
    dtype = {"f": "float32", "i": "int32", "c": "complex64"}[operator.kinds[0]]
    result = check(name, dtype=dtype)
    evidence = result.details["evidence"]
    assert evidence["left_out"] == []
    assert evidence["forward"]["judged"] > 800
    assert not operator.differentiable or evidence["backward"]["judged"] > 800
    assert result.status == "pass" or name in DEFECTIVE.split(), result.message


@pytest.mark.parametrize("name", ["log", "sqrt", "asin", "acosh", "atanh", "erfinv", "logit"])
def test_most_values_lie_inside_a_limited_domain(name):
    case_set = CATALOGUE[name].family(FLOAT32)
    for plan in case_set.plans:
        problem = make_problem(case_set.typical[0], plan, FLOAT32, np.random.default_rng(0))
        with np.errstate(all="ignore"):
            assert not np.isnan(CATALOGUE[name].reference(*problem.inputs)).any()


def last_argmax(x, axis, keepdims):
    flipped = x.flip(list(range(x.ndim)) if axis is None else [axis])
    return (x.numel() if axis is None else x.shape[axis]) - 1 - flipped.argmax(axis, keepdims)


def product_by_division(x, axis):
    out = x.detach().cumprod(axis)
    return out + out * ((x - x.detach()) / x.detach()).cumsum(axis).nan_to_num(0.0)


def any_in_one_block(x, axis, keepdims):
    return (x[..., :4096] if axis == -1 else x).any(axis, keepdims)


FAULTY = {
    "round": lambda x: (x.abs() + 0.5).floor().copysign(x),
    "log2": lambda x: x.abs().log2(),
    "hypot": lambda x, y: (x * x + y * y).sqrt(),
    "erfc": lambda x: 1 - x.erf(),
    "greater_equal": lambda x, y: ~(x < y),
    "nextafter": lambda x, y: x + (y - x).sign() * x.abs() * 2**-23,
    "where": lambda condition, x, y: condition * x + ~condition * y,
    "argmax": last_argmax,
    "argsort": lambda x, axis, descending: x.argsort(dim=axis, stable=True).flip(
        [axis] * descending
    ),
    "searchsorted": lambda x1, x2, side: torch.searchsorted(x1, x2.contiguous()),
    "cumprod": product_by_division,
    "any": any_in_one_block,
    "logcumsumexp": lambda x, axis: x.exp().cumsum(axis).log(),
    "tril": lambda x, k: x * torch.ones(x.shape).tril(k),
}


@pytest.mark.parametrize("name", FAULTY)
def test_a_typical_fault_is_found(check, kinds, name):
    assert kinds(check(name, FAULTY[name])) - {"exception", "backward-exception"}
