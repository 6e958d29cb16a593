"""Which language a reference is taken to be written in."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.special
import torch

import opvet
from opvet.checking.cases.case import Problem, Role
from opvet.checking.declare.language import language_of
from opvet.dtypes import FLOAT32, INT64
from opvet.inputs.specs import CallSpec
from opvet.oracle import CannotFollow
from opvet.oracle.frontends import JAX, NUMPY, PYTORCH

BACKENDS = ["numpy", "torch", "jax"]
TABLE, WEIGHT = np.ones(3), torch.ones(3)


def language(function, backend):
    inputs = [np.ones((2, 3), np.float32), np.array([1, 0])]
    problem = Problem(CallSpec((), {}), inputs, [FLOAT32, INT64], None, 0, Role.GIVEN)
    return language_of(function, problem, backend)


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize(
    ("want", "function"),
    [
        (NUMPY, lambda x, i: np.exp(x - x.max(-1, keepdims=True))),
        (NUMPY, lambda x, i: scipy.special.erf(x[i])),
        (NUMPY, lambda x, i: np.concatenate([x.T, x.T])),
        (NUMPY, lambda x, i: np.exp(x.astype(jnp.float32) * jnp.ones(3))),
        (NUMPY, lambda x, i: np.gcd(i, 6)),
        (PYTORCH, lambda x, i: torch.exp(np.sqrt(3) * x)),
        (PYTORCH, lambda x, i: torch.nn.functional.embedding(i, x)),
        (PYTORCH, lambda x, i: x[np.cumsum(i.tolist()) - 1].softmax(-1)),
        (PYTORCH, lambda x, i: x.sum(dim=-1) / np.sqrt(3)),
        (PYTORCH, lambda x, i: x * WEIGHT),
        (PYTORCH, lambda x, i: x + torch.ones(3, dtype=x.dtype)),
        (JAX, lambda x, i: jnp.exp(TABLE * x)),
        (JAX, lambda x, i: x[np.asarray(i)].at[0].set(1)),
        (JAX, lambda x, i: jax.lax.exp(x)),
        (JAX, jax.jit(lambda x, i: x * x)),
        (JAX, jax.vmap(lambda x, i: x * x)),
    ],
)
def test_the_library_that_gets_the_arguments_decides(want, function, backend):
    assert language(function, backend) is want


def test_operators_alone_are_in_the_kernels_language_if_it_has_them():
    assert [language(lambda x, i: x * x, each) for each in BACKENDS] == [NUMPY, PYTORCH, JAX]
    assert language(lambda x, i: x * x, "paddle") is NUMPY
    assert language(lambda x, i: x[:, ::-1], "torch") is NUMPY
    assert language(lambda x, i: x.fill(0), "jax") is NUMPY


@pytest.mark.parametrize(("library", "name"), [(np, "NumPy"), (torch, "PyTorch"), (jnp, "JAX")])
def test_a_reference_that_raises_gives_its_own_error(library, name):
    def reference(x):
        return library.exp(x) * {}["scale"]

    with pytest.raises(opvet.UsageError, match=rf"on {name} inputs .*: KeyError: 'scale'$"):
        opvet.assert_matches(reference, torch.ones(3), torch.ones(3))


def test_a_numpy_reference_is_told_of_its_own_missing_rule():
    with pytest.raises(CannotFollow, match=r"np\.unwrap"):
        opvet.check(lambda x: np.unwrap(x), torch.clone, example=torch.ones(3))
