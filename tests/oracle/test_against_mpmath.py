"""Values, bounds and slopes of the elementwise rules, against 200-bit arithmetic."""

import mpmath as mp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import special

from opvet.dtypes import FLOAT64, FLOATS
from opvet.ops import CATALOGUE
from opvet.oracle import Bounds, Demands

mp.mp.prec = 200


def sigmoid(x):
    return 1 / (1 + mp.exp(-x))


ALL, POSITIVE, UNIT = (-12, 12), (0.01, 40), (-0.99, 0.99)
UNARY = {
    "exp": (np.exp, mp.exp, ALL),
    "exp2": (np.exp2, lambda x: 2**x, ALL),
    "expm1": (np.expm1, mp.expm1, ALL),
    "log": (np.log, mp.log, POSITIVE),
    "log2": (np.log2, lambda x: mp.log(x, 2), POSITIVE),
    "log10": (np.log10, mp.log10, POSITIVE),
    "log1p": (np.log1p, mp.log1p, (-0.99, 40)),
    "sqrt": (np.sqrt, mp.sqrt, POSITIVE),
    "cbrt": (np.cbrt, mp.cbrt, POSITIVE),
    "reciprocal": (np.reciprocal, lambda x: 1 / x, POSITIVE),
    "sin": (np.sin, mp.sin, ALL),
    "cos": (np.cos, mp.cos, ALL),
    "tan": (np.tan, mp.tan, (-1.5, 1.5)),
    "arcsin": (np.arcsin, mp.asin, UNIT),
    "arccos": (np.arccos, mp.acos, UNIT),
    "arctan": (np.arctan, mp.atan, ALL),
    "sinh": (np.sinh, mp.sinh, (-9, 9)),
    "cosh": (np.cosh, mp.cosh, (-9, 9)),
    "tanh": (np.tanh, mp.tanh, ALL),
    "arcsinh": (np.arcsinh, mp.asinh, ALL),
    "arccosh": (np.arccosh, mp.acosh, (1.02, 40)),
    "arctanh": (np.arctanh, mp.atanh, UNIT),
    "erf": (special.erf, mp.erf, ALL),
    "erfc": (special.erfc, mp.erfc, (-4, 4)),
    "erfinv": (special.erfinv, mp.erfinv, UNIT),
    "ndtr": (special.ndtr, mp.ncdf, ALL),
    "expit": (special.expit, sigmoid, ALL),
    "log_expit": (special.log_expit, lambda x: mp.log(sigmoid(x)), ALL),
    "gammaln": (special.gammaln, mp.loggamma, POSITIVE),
    "digamma": (special.digamma, mp.digamma, POSITIVE),
    "digamma below zero": (special.digamma, mp.digamma, (-2.9, -2.1)),
    "i0": (special.i0, lambda x: mp.besseli(0, x), (-8, 8)),
    "i1": (special.i1, lambda x: mp.besseli(1, x), (0.1, 8)),
    "erfcx": (special.erfcx, lambda x: mp.erfc(x) * mp.exp(x * x), (-2, 9)),
    "log_ndtr": (special.log_ndtr, lambda x: mp.log(mp.ncdf(x)), (-9, 6)),
    "ndtri": (special.ndtri, lambda x: mp.sqrt(2) * mp.erfinv(2 * x - 1), (0.01, 0.99)),
    "logit": (special.logit, lambda x: mp.log(x / (1 - x)), (0.01, 0.99)),
    "entr": (special.entr, lambda x: -x * mp.log(x), POSITIVE),
    "i0e": (special.i0e, lambda x: mp.besseli(0, x) * mp.exp(-abs(x)), ALL),
    "i1e": (special.i1e, lambda x: mp.besseli(1, x) * mp.exp(-abs(x)), ALL),
    "rsqrt": (CATALOGUE["rsqrt"].reference, lambda x: 1 / mp.sqrt(x), POSITIVE),
    "sinc": (CATALOGUE["sinc"].reference, mp.sincpi, (-4, 4)),
    "gelu": (CATALOGUE["gelu"].reference, lambda x: x * mp.ncdf(x), ALL),
    "silu": (CATALOGUE["silu"].reference, lambda x: x * sigmoid(x), ALL),
    "softplus": (CATALOGUE["softplus"].reference, lambda x: mp.log1p(mp.exp(x)), (-30, 30)),
}
BINARY = {
    "add": (np.add, lambda x, y: x + y),
    "subtract": (np.subtract, lambda x, y: x - y),
    "multiply": (np.multiply, lambda x, y: x * y),
    "divide": (np.divide, lambda x, y: x / y),
    "power": (np.power, lambda x, y: x**y),
    "xlogy": (CATALOGUE["xlogy"].reference, lambda x, y: x * mp.log(y)),
    "xlog1py": (CATALOGUE["xlog1py"].reference, lambda x, y: x * mp.log1p(y)),
    "hypot": (np.hypot, mp.hypot),
    "arctan2": (np.arctan2, mp.atan2),
    "logaddexp": (np.logaddexp, lambda x, y: mp.log(mp.exp(x) + mp.exp(y))),
}


def nearest(values, dtype):
    """Round precise numbers once, without passing through float64."""

    def one(value):
        if value == 0:
            return 0.0
        step = max(mp.ldexp(1, mp.frexp(value)[1] - dtype.precision), mp.mpf(dtype.smallest))
        return float(mp.nint(value / step) * step)

    return dtype.round([one(value) for value in values])


def agree(evaluate, reference, precise, inputs, dtype):
    evaluation = evaluate(reference, *inputs, dtype=dtype)
    points = list(zip(*([mp.mpf(float(v)) for v in dtype.round(x)] for x in inputs), strict=True))
    slopes = evaluation.gradients([np.ones(len(points))]).estimates
    orders = [tuple(int(i == j) for j in range(len(inputs))) for i in range(len(inputs))]
    truths = [
        [precise(*p) for p in points],
        *([mp.diff(precise, p, o) for p in points] for o in orders),
    ]
    for estimate, truth in zip([*evaluation.outputs, *slopes], truths, strict=True):
        bounds = Bounds(estimate, dtype, Demands())
        assert np.mean(bounds.decided) >= 0.5
        assert bounds.violations(nearest(truth, dtype)) is None
        # The bound also has to be worth something.
        off = [value + (abs(value) + 1) * 2000 * dtype.unit for value in truth]
        assert bounds.violations(nearest(off, dtype)).mean() >= 0.5


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
@pytest.mark.parametrize("name", UNARY)
def test_correctly_rounded_value_and_slope_pass_and_wrong_ones_fail(evaluate, name, dtype):
    reference, precise, (low, high) = UNARY[name]
    agree(evaluate, reference, precise, [np.random.default_rng(1).uniform(low, high, 12)], dtype)


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
@pytest.mark.parametrize("name", BINARY)
def test_functions_of_two_operands(evaluate, name, dtype):
    agree(evaluate, *BINARY[name], np.random.default_rng(2).uniform(0.2, 4, (2, 12)), dtype)


@pytest.mark.parametrize(
    ("name", "x"),
    [("i0", 713.0), ("i1", -713.0), ("gammaln", 5e-324), ("erfc", 25.5), ("erfc", 26.7)],
)
def test_float64_is_right_where_scipy_is_not(evaluate, name, x):
    reference, precise, _ = UNARY[name]
    (estimate,) = evaluate(reference, [x], dtype=FLOAT64).outputs
    bounds = Bounds(estimate, FLOAT64, Demands())
    assert bounds.violations(nearest([precise(mp.mpf(x))], FLOAT64)) is None
    assert bounds.violations(np.array([np.copysign(np.inf, x)])) is not None


def test_slope_of_digamma_far_below_zero(evaluate):
    evaluation = evaluate(special.digamma, [-1e15 - 0.5], dtype=FLOAT64)
    (slope,) = evaluation.gradients([np.ones(1)]).estimates
    assert slope.value == pytest.approx(np.pi**2)


ROWS = {
    "logcumsumexp": lambda x: [mp.log(mp.fsum(map(mp.exp, x[: i + 1]))) for i in range(len(x))],
    "cumprod": lambda x: [mp.fprod(x[: i + 1]) for i in range(len(x))],
    "prod": lambda x: [mp.fprod(x)],
    "vector_norm": lambda x: [mp.norm(x)],
    "std": lambda x: [mp.norm([v - mp.fsum(x) / len(x) for v in x]) / mp.sqrt(len(x))],
}


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
@pytest.mark.parametrize("name", ROWS)
def test_row_operator_and_its_gradient(evaluate, name, dtype):
    row, upstream = dtype.round(np.random.default_rng(3).uniform(-2, 2, (2, 7)))
    x = [mp.mpf(float(value)) for value in row]
    values = ROWS[name](x)
    upstream = upstream[: len(values)]

    def loss(*x):
        return mp.fdot(map(float, upstream), ROWS[name](x))

    slopes = [mp.diff(loss, x, tuple(order)) for order in np.eye(len(x), dtype=int).tolist()]
    evaluation = evaluate(
        lambda x: CATALOGUE[name].reference(x, axis=0).reshape(-1), row, dtype=dtype
    )
    estimates = [*evaluation.outputs, *evaluation.gradients([upstream]).estimates]
    for estimate, truth in zip(estimates, (values, slopes), strict=True):
        bounds = Bounds(estimate, dtype, Demands())
        assert np.all(bounds.decided)
        assert bounds.violations(nearest(truth, dtype)) is None
        off = [value + (abs(value) + 1) * 2000 * dtype.unit for value in truth]
        assert bounds.violations(nearest(off, dtype)).all()


@given(
    st.lists(st.floats(-30, 30), min_size=1, max_size=12),
    st.sampled_from(FLOATS),
    st.sampled_from(["softmax", "log_softmax", "logsumexp", "var", "mean", "cumsum"]),
)
def test_correctly_rounded_row_operator_always_passes(evaluate, row, dtype, name):
    x = [mp.mpf(float(value)) for value in dtype.round(row)]
    total, mean = mp.fsum(map(mp.exp, x)), mp.fsum(x) / len(x)
    truth = {
        "softmax": [mp.exp(v) / total for v in x],
        "log_softmax": [v - mp.log(total) for v in x],
        "logsumexp": [mp.log(total)],
        "var": [mp.fsum((v - mean) ** 2 for v in x) / len(x)],
        "mean": [mean],
        "cumsum": [mp.fsum(x[: i + 1]) for i in range(len(x))],
    }[name]
    (estimate,) = evaluate(lambda x: CATALOGUE[name].reference(x, axis=0), row, dtype=dtype).outputs
    bounds = Bounds(estimate, dtype, Demands())
    assert np.all(bounds.decided)
    assert bounds.violations(nearest(truth, dtype).reshape(estimate.value.shape)) is None


@given(
    st.floats(allow_nan=False, allow_infinity=False, width=32),
    st.floats(0.5, 1),
    st.sampled_from(FLOATS),
)
def test_rounding_to_a_type_is_correct(scale, fraction, dtype):
    assert dtype.round(scale * fraction) == nearest([mp.mpf(scale * fraction)], dtype)[0]


def test_float64_is_judged_where_float64_itself_cancels(evaluate):
    if np.finfo(np.longdouble).eps == np.finfo(float).eps:
        pytest.skip("this platform has no wider type")
    (estimate,) = evaluate(np.add, [1.0], [2.0**-53 + 2.0**-60], dtype=FLOAT64).outputs
    bounds = Bounds(estimate, FLOAT64, Demands())
    assert bounds.violations(np.array([1 + 2.0**-52])) is None
    assert bounds.violations(np.array([1.0])) is not None
