"""The gradient of a gradient."""

import jax
import jax.numpy as jnp
import pytest
import torch

import opvet
from opvet import Domain

SMALL = Domain(max_size={"*": 40})


def cube(fault=None):
    class Cube(torch.autograd.Function):
        @staticmethod
        def forward(context, x):
            context.save_for_backward(x)
            return x**3

        @staticmethod
        def backward(context, upstream):
            (x,) = context.saved_tensors
            x = x.detach() if fault == "saved" else x
            upstream = upstream.detach() if fault == "upstream" else upstream
            gradient = (3 * x.float() ** 2 * upstream).to(x.dtype)
            return gradient.detach() if fault == "opaque" else gradient

    if fault == "once":
        Cube.backward = staticmethod(torch.autograd.function.once_differentiable(Cube.backward))
    return Cube.apply


@pytest.mark.parametrize(
    "backend", ["torch", "numpy"], ids=["PyTorch reference", "NumPy reference"]
)
@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_a_backward_pass_is_differentiated_in_both_operands(check, kinds, backend, dtype):
    reference = (lambda x: x.pow(3)) if backend == "torch" else (lambda x: x.copy() ** 3)
    options = {"example": torch.linspace(-1, 2, 32).reshape(4, 8), "domain": SMALL, "dtype": dtype}
    result = check(reference, cube(), order=2, **options)
    assert result.status == "pass", result.message
    assert result.details["resolution"]["second derivative of x"] < 0.1
    for fault in ("saved", "upstream"):
        assert check(reference, cube(fault), **options).status == "pass"
        result = check(reference, cube(fault), order=2, **options)
        assert kinds(result) == {"backward-backward-value"}
        assert "the second derivative of x" in result.message


@pytest.mark.parametrize("fault", ["opaque", "once"])
def test_a_backward_pass_that_cannot_be_differentiated_is_a_finding(check, kinds, fault):
    result = check(lambda x: x**3, cube(fault), example=torch.randn(4, 8), domain=SMALL, order=2)
    assert kinds(result) == {"backward-backward-missing"}
    assert "the kernel's backward pass cannot be differentiated" in result.message


@pytest.mark.parametrize("name", ["elu", "softmax", "layer_norm", "max_pool1d", "floor"])
def test_catalogue_operators_have_second_derivatives(check, name):
    result = check(name, order=2)
    assert result.status == "pass", result.message
    assert name == "floor" or result.details["resolution"]["second derivative of x"] < 1e-2


def test_jax_kernels_have_them_too(check, kinds):
    def tanh(keep):
        kernel = jax.custom_vjp(jnp.tanh)
        kernel.defvjp(lambda x: (jnp.tanh(x), x), lambda x, g: (g / jnp.cosh(keep(x)) ** 2,))
        return kernel

    options = {"backend": "jax", "order": 2, "domain": Domain(max_size=9, max_value=8, ranks=[2])}
    result = check("tanh", tanh(lambda x: x), **options)
    assert result.status == "pass", result.message
    assert kinds(check("tanh", tanh(jax.lax.stop_gradient), **options)) == {
        "backward-backward-value"
    }


def test_no_pass_where_no_second_derivative_was_judged(check):
    assert check("exp", backend="numpy", order=2).status == "unsupported"
    assert check("exp", order=2, modes=["compiled"]).status == "unsupported"
    assert check("exp", lambda x: x.detach().exp(), order=2).status == "error"
    with pytest.raises(opvet.UsageError, match="order must be 1 or 2"):
        check("exp", order=3)
