"""What the bounds allow, and what they must not."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from opvet.dtypes import BFLOAT16, FLOAT16, FLOAT32
from opvet.oracle import Bounds, Demands


def passes(estimate, got, dtype=FLOAT32):
    bounds = Bounds(estimate, dtype, Demands())
    assert np.all(bounds.decided)
    return bounds.violations(dtype.round(got).reshape(estimate.value.shape)) is None


@given(st.integers(1, 30_000), st.floats(0.01, 100), st.sampled_from([0, 1e-6, 1]), st.booleans())
def test_running_float32_sum_passes_even_when_its_errors_do_not_cancel(
    evaluate, n, level, noise, spike
):
    x = FLOAT32.round(level + noise * np.random.default_rng(n).standard_normal(n))
    x[0] *= 1e7 if spike else 1
    (estimate,) = evaluate(np.sum, x).outputs
    assert passes(estimate, np.cumsum(x)[-1])
    assert passes(estimate, np.cumsum(x[::-1])[-1])


def test_sum_of_small_whole_numbers_is_exact(evaluate):
    (estimate,) = evaluate(np.sum, np.ones(1_000_000)).outputs
    assert passes(estimate, 1_000_000)
    assert not passes(estimate, 999_999)


def test_tie_must_round_to_even(evaluate):
    (estimate,) = evaluate(np.add, [256.0], [1.0], dtype=BFLOAT16, loose=True).outputs
    assert passes(estimate, 256, BFLOAT16)
    assert not passes(estimate, 258, BFLOAT16)


def test_kernel_may_regroup_a_chain_of_additions(evaluate):
    a, b, c = FLOAT32.round([[1000.1], [-1000.1], [0.001]])
    assert passes(evaluate(lambda a, b, c: a + b + c, a, b, c).outputs[0], a + (b + c))


def test_overflow_is_judged_in_a_result_but_not_in_an_intermediate(evaluate):
    result, ratio = evaluate(lambda x: (np.exp(x), np.exp(x) / np.exp(x)), [100.0, 1000.0]).outputs
    assert passes(result, [np.inf, np.inf])
    assert not passes(result, [3e38, np.inf])
    assert Bounds(ratio, FLOAT32, Demands()).judged == 0


def test_underflow_is_not_mistaken_for_an_exact_zero(evaluate):
    (estimate,) = evaluate(lambda x: np.log(np.exp(x)), [-1000.0, -np.inf]).outputs
    assert Bounds(estimate, FLOAT32, Demands()).decided.tolist() == [False, True]


def test_loose_budget_allows_rounding_each_step_and_the_tight_one_does_not(evaluate):
    x = FLOAT16.round(np.linspace(1, 2, 50))

    def steps(x):
        return x * x * x - x

    assert not passes(evaluate(steps, x, dtype=FLOAT16).outputs[0], steps(x), FLOAT16)
    assert passes(evaluate(steps, x, dtype=FLOAT16, loose=True).outputs[0], steps(x), FLOAT16)


@pytest.mark.parametrize(
    ("name", "reference", "inputs", "got"),
    [
        ("flush-subnormals", np.multiply, ([1e-30], [1e-10]), 0),
        ("flush-subnormals", np.multiply, ([1e-40], [1e10]), 0),
        ("tf32", np.matmul, ([1.0009], [1.0009]), 1),
    ],
)
def test_platform_arithmetic_passes_only_when_declared(evaluate, name, reference, inputs, got):
    assert not passes(evaluate(reference, *inputs).outputs[0], got)
    assert passes(evaluate(reference, *inputs, properties=[name]).outputs[0], got)


@pytest.mark.parametrize(
    "relu", [lambda x: np.maximum(x, 0), lambda x: np.where(x > 0, x, 0), lambda x: x * (x > 0)]
)
def test_any_slope_between_the_two_sides_passes_at_a_kink(evaluate, relu):
    (gradient,) = evaluate(relu, [0.0]).gradients([np.ones(1)]).estimates
    assert [passes(gradient, slope) for slope in (0, 0.3, 1, 1.1, -0.1, np.nan)] == [True] * 3 + [
        False
    ] * 3


def test_smooth_point_that_only_looks_like_a_kink_is_judged(evaluate):
    softplus = evaluate(lambda x: np.maximum(x, 0) + np.log1p(np.exp(-abs(x))), [0.0])
    (gradient,) = softplus.gradients([np.ones(1)]).estimates
    assert [passes(gradient, slope) for slope in (0.5, 0, 1, 0.501)] == [True, False, False, False]


def test_branch_not_taken_does_not_spoil_the_gradient(evaluate):
    evaluation = evaluate(lambda x: np.where(x > 0, np.sqrt(x), x), [-4.0, 4.0])
    assert passes(evaluation.gradients([np.ones(2)]).estimates[0], [1, 0.25])


def test_comparison_that_rounding_could_flip_allows_both_answers(evaluate):
    (estimate,) = evaluate(lambda x: np.where(x * 0.1 * 10 > x, 1.0, 0.0), [3.0]).outputs
    assert passes(estimate, 0)
    assert passes(estimate, 1)


def test_long_gradient_sum_may_overflow_half_where_it_is_only_an_intermediate(evaluate):
    def scaled(x, scale):
        return x * (scale * 0.001)

    inputs, upstream = (np.full(100, 1000.0), [1.0]), [np.ones(100)]
    for loose, judged in ((False, 1), (True, 0)):
        gradient = (
            evaluate(scaled, *inputs, dtype=FLOAT16, loose=loose).gradients(upstream).estimates[1]
        )
        assert Bounds(gradient, FLOAT16, Demands()).judged == judged
