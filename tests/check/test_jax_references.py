"""References that are written in JAX."""

import functools
import itertools
import runpy
import subprocess
import sys
from collections import namedtuple
from dataclasses import dataclass, replace

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import torch

import opvet
from opvet.backends.jax import modes
from opvet.checking.cases.sources import generated
from opvet.checking.declare.check import Selection
from opvet.oracle.frontends.jax import table

RNG = np.random.default_rng(0)


@pytest.fixture(autouse=True)
def few_shapes(monkeypatch):
    monkeypatch.setattr(modes._JaxMode, "edges", 0)


def normal(*shape, dtype="float32"):
    return jnp.asarray(RNG.normal(size=shape).astype(jnp.dtype(dtype)))


def check(reference, kernel, **options):
    (result,) = opvet.check(
        reference, kernel, dtypes="float32", modes="compiled", **options
    ).results
    return result


def matches(reference, kernel, *inputs, gradient_factor=1):
    def both_passes(*inputs):
        result, pull_back = jax.vjp(kernel, *inputs)
        upstream = jnp.cos(jnp.arange(result.size)).reshape(result.shape).astype(result.dtype)
        return result, upstream, [each * gradient_factor for each in pull_back(upstream)]

    result, upstream, gradients = jax.jit(both_passes)(*inputs)
    opvet.assert_matches(reference, inputs, result, upstream=upstream, gradients=gradients)


@pytest.mark.parametrize("name", ["rms_norm", "attention"])
def test_pallas_example_passes(root, name):
    example = runpy.run_path(str(root / f"examples/pallas_{name}.py"))["check"]
    (cell,) = example.cells(Selection(dtypes=["float32"]))
    # Each shape takes a second or two to compile.
    first = replace(cell.target, source=lambda *where: itertools.islice(generated(*where), 2))
    result = replace(cell, target=first).run()
    assert result.status == "pass", result.message
    assert len(resolution := result.details["resolution"]) == 4
    assert max(resolution.values()) < 1e-4


def test_faulty_pallas_kernels_fail():
    from jax.experimental.pallas.ops.gpu import attention, rms_norm

    def wrong_epsilon(*inputs):
        return rms_norm.rms_norm(*inputs, eps=1e-6, interpret=True)

    inputs = normal(1, 2, 64) / 16, normal(64), normal(64)
    with pytest.raises(AssertionError, match=r"^value"):
        opvet.assert_matches(rms_norm.rms_norm_reference, inputs, wrong_epsilon(*inputs))

    def reference(q, k, v):
        return attention.mha_reference(q, k, v, None, 0.25, True).astype(q.dtype)

    def unscaled_gradient(q, k, v):
        q = q * 1.06 - jax.lax.stop_gradient(q * 0.06)
        return attention.mha(q, k, v, None, 0.25, True, interpret=True)

    inputs = [normal(1, 32, 1, 16, dtype="bfloat16") for _ in "qkv"]
    with pytest.raises(AssertionError, match="backward-value: the gradient of q"):
        matches(reference, unscaled_gradient, *inputs)


def test_jaxs_own_functions_have_the_usual_conventions():
    x = normal(4, 64) * 4
    matches(lambda x: jax.nn.gelu(x, False), lambda x: x * (1 + jax.lax.erf(x * 0.5**0.5)) / 2, x)
    matches(jax.nn.relu, lambda x: jnp.maximum(x, 0), jnp.round(x))

    @jax.custom_jvp
    def fused(x):
        return jax.nn.logsumexp(x, -1)

    fused.defjvp(lambda x, t: (y := fused(*x), (jnp.exp(x[0] - y[:, None]) * t[0]).sum(-1)))
    reference = functools.partial(jax.nn.logsumexp, axis=-1)
    matches(reference, fused, x + 3000)
    with pytest.raises(AssertionError, match="gradient"):
        matches(reference, fused, x, gradient_factor=1.001)


def test_a_kernel_need_not_round_constants_as_jax_does():
    def decay(x):
        return jax.lax.fori_loop(0, 12, lambda _, y: y * 0.9985, x)

    x = normal(64, 64, dtype="bfloat16")
    assert (decay(x) == x).all()
    for result in (x, decay(x.astype("float32")).astype(x.dtype)):
        opvet.assert_matches(decay, x, result)
    opvet.assert_matches(decay, x, result, strict=True)


def test_a_reference_that_widens_excuses_no_half_precision_steps():
    def variance(x, dtype="float32"):
        wide = x.astype(dtype)
        return ((wide * wide).mean(-1) - wide.mean(-1) ** 2).astype(x.dtype)

    x = normal(64, 64, dtype="bfloat16") + 3
    opvet.assert_matches(variance, x, variance(x))
    with pytest.raises(AssertionError, match=r"^value"):
        opvet.assert_matches(variance, x, variance(x, "bfloat16"))


def test_x64_is_on_only_while_it_is_needed():
    x = RNG.normal(size=40)
    opvet.assert_matches(lambda x: jnp.tanh(x) / 3, x, np.tanh(x) / 3)
    with pytest.raises(AssertionError):
        opvet.assert_matches(lambda x: jnp.tanh(x) / 3, x, np.tanh(x) / 3 * (1 + 1e-12))
    assert not jax.config.jax_enable_x64


def test_a_pytorch_kernel_is_checked_against_it():
    def check_with(kernel):
        return opvet.check(jax.nn.softmax, kernel, example=torch.randn(4, 8), dtypes="float32").ok

    assert check_with(lambda x: x.softmax(-1))
    assert not check_with(lambda x: x.exp() / x.exp().sum(-1, keepdim=True))


Pair = namedtuple("Pair", "left right")


@jax.tree_util.register_dataclass
@dataclass
class Layer:
    weight: jax.Array
    more: Pair


def test_pytrees_are_taken_apart_and_put_together():
    def reference(layer):
        return Layer(layer.weight * layer.more.left, Pair(jnp.exp(layer.more.right), None))

    layer = Layer(normal(3), Pair(normal(3), normal(2)))
    result = check(reference, jax.jit(reference), example=(layer,))
    assert result.status == "pass", result.message
    assert "gradient of layer.more.right" in result.details["resolution"]


def test_gradients_may_come_as_jax_gives_them():
    def reference(layer, i):
        return Layer(layer.weight["w"][i] * layer.weight["b"], None)

    inputs = Layer({"w": normal(3), "b": normal(3)}, None), jnp.array([2, 0, 0])
    result, pull_back = jax.vjp(reference, *inputs)
    opvet.assert_matches(reference, inputs, result, upstream=result, gradients=pull_back(result))
    wrong = pull_back(jax.tree.map(jnp.negative, result))
    with pytest.raises(AssertionError, match=r"gradient of layer.weight\['w'\]"):
        opvet.assert_matches(reference, inputs, result, upstream=result, gradients=wrong)


def test_answers_that_are_not_unique():
    x, tied = normal(5, 3), jnp.array([[1.0, 3, 3, 5, 3]])
    q, r = jnp.linalg.qr(x)
    opvet.assert_matches(jnp.linalg.qr, x, (-q, -r))
    with pytest.raises(AssertionError):
        opvet.assert_matches(jnp.linalg.qr, x, (-q, r))
    for reference in (
        lambda x: jax.lax.top_k(x, 3)[1],
        lambda x: jnp.argsort(x, stable=False, descending=True)[:, :3],
    ):
        opvet.assert_matches(reference, tied, jnp.array([[3, 4, 1]]))
        with pytest.raises(AssertionError):
            opvet.assert_matches(reference, tied, jnp.array([[3, 4, 4]]))


def test_second_derivatives():
    @jax.custom_jvp
    def frozen_slope(x):
        return jnp.tanh(x)

    frozen_slope.defjvps(lambda t, y, x: t * jax.lax.stop_gradient(1 - y * y))
    options = {"inputs": {"x": "5"}, "backend": "jax", "order": 2}
    assert check(jnp.tanh, jax.jit(jnp.tanh), **options).status == "pass"
    assert check(jnp.tanh, frozen_slope, **options).status == "fail"


@pytest.mark.parametrize(
    "reference",
    [
        lambda x, i: x[i],
        lambda x, i: jnp.take(x, i, 0),
        lambda x, i: x.at[i].add(1.0),
    ],
)
def test_indices_are_recognised_though_jax_does_not_raise(reference):
    example = normal(11, 4), jnp.array([3, 1, 3])
    (cell,) = opvet.Check(reference, reference, example=example, dtypes="float32").cells()
    assert "index=" in cell.target.guess


def test_a_kernel_may_not_compute_with_rows_that_the_reference_never_reads():
    inputs = {"table": "rows 4", "i": opvet.Input("2", index="rows", dtype="int32")}
    options = {"inputs": inputs, "backend": "jax", "gradients": False}
    result = check(lambda t, i: jnp.take(t, i, 0), lambda t, i: t[i] + 0 * t.sum(), **options)
    assert "never reads" in result.message


def test_a_call_with_no_rule_is_judged_by_the_samples():
    def reference(x):
        return jnp.fft.irfft(jnp.fft.rfft(x) ** 2)

    def direct(x):
        return x[(jnp.arange(16)[:, None] - jnp.arange(16)) % 16] @ x

    matches(reference, direct, normal(16))
    with pytest.raises(AssertionError, match="gradient"):
        matches(reference, direct, normal(16), gradient_factor=1.001)


def test_python_may_branch_on_values():
    def reference(x, lengths):
        sums = jnp.stack([row[:n].sum() for row, n in zip(x, lengths.tolist(), strict=True)])
        return sums / float(jnp.abs(x).max())

    x, lengths = RNG.normal(size=(3, 9)).astype("float32"), np.array([4, 9, 2], "int32")
    want = (x * (np.arange(9) < lengths[:, None])).sum(1) / np.abs(x).max()
    opvet.assert_matches(reference, (x, lengths), want)
    with pytest.raises(AssertionError):
        opvet.assert_matches(reference, (x, lengths - 1), want)
    with pytest.raises(opvet.UsageError, match="JAX alone"):
        opvet.assert_matches(lambda x: np.exp(jnp.sin(x)), x, x)


def test_a_registered_rule_replaces_a_call(request):
    @jax.jit
    def scale(x, factor):
        return jax.pure_callback(np.multiply, x, x, factor)

    def reference(x):
        return scale(x, 3.0)

    with pytest.raises(AssertionError, match="nothing was judged"):
        matches(reference, lambda x: x * 3, normal(8))
    request.addfinalizer(table.REGISTERED.clear)
    opvet.register(scale, lambda x, factor: x * factor)
    matches(reference, lambda x: x * 3, normal(8))


def overflowing(x):
    return {"weights": jnp.exp(x) / jnp.exp(x).sum(), "doubled": 2 * x}


def test_a_failure_has_a_script(tmp_path):
    def reference(x):
        return {"weights": jax.nn.softmax(x), "doubled": 2 * x}

    result = check(reference, overflowing, inputs={"x": "4"}, backend="jax", scripts=tmp_path)
    assert "only at extremes" in result.message
    script = min(tmp_path.iterdir())
    done = subprocess.run([sys.executable, script], capture_output=True, text=True)
    assert done.stderr.splitlines()[-1] == "AssertionError", done.stderr
