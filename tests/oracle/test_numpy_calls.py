"""A reference gives the same values on traced arrays as on plain ones, with the right gradient."""

import math

import numpy as np
import pytest
import scipy.special

import opvet
from opvet.dtypes import DTYPES, FLOAT64
from opvet.oracle import CannotFollow
from opvet.oracle.windows import convolve, convolve_transposed


def fills_a_buffer(x):
    out = np.zeros_like(x)
    for row in range(len(x)):
        out[row] = x[row] * (row + 1)
        out[row][0] += x[row, 1]
    return out


def writes_through_a_view(x):
    x = x.copy()
    first = x[0]
    x *= 2
    first -= x[1]
    return x + first


def scatters(x):
    out = np.zeros_like(x)
    np.add.at(out, [0, 0, 2], x * x)
    np.put_along_axis(out, np.array([[1], [0], [3]]), x[:, :1], 1)
    return out


CALLS = [
    lambda x: x.T @ x,
    lambda x: x[0] @ x.T,
    lambda x: np.einsum("ij,kj,kl->il", x, x, x),
    lambda x: np.einsum("...i,...i", x, x[:1]),
    lambda x: np.einsum("ii", x[:, :3]),
    lambda x: (
        np.tensordot(x, x, (0, 0)) + np.dot(x.T, x) + np.outer(x[0], x[1]) + np.inner(x.T, x.T)
    ),
    lambda x: x.var(0, ddof=1) + x.std(0) + x.mean() + x.sum(axis=(1, 0)),
    lambda x: np.prod(x, 1, keepdims=True) + np.cumprod(x, 1) + x.cumsum(0),
    lambda x: x.max(0) - x.min(0) + np.maximum.accumulate(x, 1),
    lambda x: np.logaddexp.reduce(x, 1)[:, None] + np.logaddexp.accumulate(x, 1),
    lambda x: np.sort(x) * np.take_along_axis(x, np.argsort(-x), -1),
    lambda x: x[np.arange(3), x.argmax(1)] + x[x > 0].sum(),
    lambda x: np.where((x > 0) & ~np.isnan(x), x, 0.1 * x) + np.clip(x, -0.5, 0.5),
    lambda x: np.concatenate([x, np.ones((1, 4)), x[::-1]])[1:] * np.stack([x[0]] * 6),
    lambda x: np.pad(x, 2, "reflect") + np.pad(x, ((1, 3), (4, 0)), constant_values=0.3),
    lambda x: np.roll(x, 1) * np.flip(x, 1) + np.tile(x[:1], (3, 1)) + np.tril(x) + np.triu(x, 1),
    lambda x: np.split(x, 2, axis=1)[1] * np.repeat(x[:, :1], 2, 1),
    lambda x: np.moveaxis(x.reshape(3, 2, 2), 0, -1).ravel() * x.transpose(1, 0).flatten(),
    lambda x: np.linalg.norm(x, axis=1) + np.linalg.norm(x, 1, axis=1) + np.trace(x),
    lambda x: np.diff(x) ** 3 + abs(x[:, 1:]) ** 1.5 + np.copysign(x[:, 1:], x[:, :3]),
    lambda x: x % 0.7 + np.fmod(x, 0.7) + x // 0.7 + np.round(x) + np.sign(x),
    lambda x: np.abs(np.exp(x * (1 + 2j)) / (x + 1j)) + (np.tanh(x + 0.5j) * x).imag,
    lambda x: convolve(x.reshape(1, 2, 6), x.reshape(6, 1, 2), [2], [1], [2], 2),
    lambda x: convolve_transposed(x.reshape(1, 2, 6), x.reshape(2, 2, 3), [2], [1], [1], 2, [1]),
    fills_a_buffer,
    writes_through_a_view,
    scatters,
]


@pytest.mark.parametrize("call", CALLS)
def test_value_and_gradient_agree_with_plain_numpy(evaluate, call):
    rng = np.random.default_rng(5)
    x, direction = rng.standard_normal((2, 3, 4))
    evaluation = evaluate(call, x, dtype=FLOAT64)
    (estimate,) = evaluation.outputs
    np.testing.assert_allclose(estimate.value.astype(float), call(x), rtol=1e-12, atol=1e-13)
    assert estimate.radius is None or np.all(estimate.radius < 1e-11)

    upstream, step = rng.standard_normal(estimate.value.shape), np.longdouble(1e-7)
    ends = [np.sum(call(x + side * step * direction) * upstream) for side in (1, -1)]
    (gradient,) = evaluation.gradients([upstream]).estimates
    assert np.sum(gradient.value * direction) == pytest.approx(
        (ends[0] - ends[1]) / (2 * step), 1e-7
    )


@pytest.mark.parametrize(
    ("call", "named"),
    [
        (np.unwrap, "np.unwrap"),
        (np.linalg.matrix_rank, "np.linalg.matrix_rank"),
        (np.median, "np.median"),
        (scipy.special.j0, "j0"),
        (np.subtract.reduce, "np.subtract.reduce"),
        (lambda x: np.sum(x, where=x > 0), "np.sum"),
        (lambda x: x.tolist(), "ndarray.tolist"),
        (lambda x: np.exp(np.asarray(x)), "np.asarray"),
        (lambda x: x * math.exp(x[0, 0]), "math function"),
    ],
)
def test_call_without_a_rule_is_named(evaluate, call, named):
    with pytest.raises(CannotFollow, match=named):
        evaluate(call, np.eye(2))


def test_user_can_register_a_rule(evaluate):
    with pytest.raises(CannotFollow):
        evaluate(np.ptp, [1.0, 4.0])
    opvet.register(np.ptp, lambda x: x.max() - x.min())
    opvet.register(scipy.special.exp10, lambda x: 10.0**x)
    assert evaluate(lambda x: scipy.special.exp10(np.ptp(x)), [1.0, 4.0]).outputs[0].value == 1000


def test_integers_are_exact_and_wrap_in_their_own_width(evaluate):
    wide, narrow = np.array([2**62 + 1, -7]), np.array([127], np.int8)
    first, second = evaluate(
        lambda a, b: (a // 2 * 2 + a % 2, b + 1), wide, narrow, dtype=DTYPES["int64"]
    ).outputs
    assert first.value.tolist() == wide.tolist()
    assert (second.value.tolist(), first.radius) == ([-128], None)
