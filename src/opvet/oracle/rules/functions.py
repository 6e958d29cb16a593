"""Library functions. Each needs only its values and its derivative, written in other rules."""

from collections.abc import Callable
from typing import Any

import numpy as np

from opvet.dtypes import FLOAT64, Array
from opvet.oracle.core.arithmetic import BASIC_COST, DIVISION_COST, LIBRARY_COST
from opvet.oracle.core.ball import (
    PRIMITIVES,
    SWEEP,
    Ball,
    Radius,
    Vjp,
    call,
    coarsest,
    lift,
    magnitude,
    plus,
    radius_or_zero,
)
from opvet.oracle.core.rounding import chain, rounded, spread, undecided_where, widened
from opvet.oracle.rules.basic import conjugate, primitive
from opvet.oracle.rules.fast_exp import fast_exp_error
from opvet.oracle.rules.movement import choose, detach, zero_where

Derivative = Callable[..., Ball]
"""Takes the operands and then the result, and gives the derivative by one operand."""

_LN2, _LN10 = np.log(np.longdouble(2)), np.log(np.longdouble(10))
_PI = np.arccos(np.longdouble(-1))
# Libraries promise less for special functions: CUDA's Bessel functions and lgamma, 6 ulp.
_SPECIAL_COST = 2 * LIBRARY_COST
# The usual Chebyshev series for i1 cancels as x nears 8.
_I1_COST = 3 * _SPECIAL_COST
_ERF_SCALE = 2 / np.sqrt(_PI)
_ROOT_TAU = np.sqrt(2 * _PI)
# Compilers build these from a few other functions, and store each of those in the half type.
_COMPOSED = {
    *("expm1", "log2", "log10", "arcsin", "arccos", "arcsinh", "arccosh", "arctanh", "hypot"),
    *("real_expit", "log_expit", "logaddexp", "i0", "i1"),
}


def library(
    name: str,
    function: Callable[..., Any],
    *derivatives: Derivative,
    cost: float = LIBRARY_COST,
    extra: Callable[..., Radius] | None = None,
) -> None:
    """Register a function. `extra` gives error that the ends of the operands' radii miss."""

    @primitive(name)
    def rule(*operands: Ball) -> Ball:
        value = np.asarray(function(*(operand.value for operand in operands)))
        inherited = spread(function, operands, value)
        if extra:
            inherited = plus(inherited, extra(*operands, value))

        def vjp(derivative: Derivative) -> Vjp:
            return chain(lambda gradient, out: gradient * conjugate(derivative(*operands, out)))

        arithmetic = coarsest(operands)
        if arithmetic.loose and name in _COMPOSED:
            steps = magnitude(value) * arithmetic.coarseness + arithmetic.stored.smallest / 4
            inherited = plus(inherited, np.where(np.isfinite(steps), steps * LIBRARY_COST, 0))
        inherited = plus(inherited, fast_exp_error(name, operands, value, arithmetic))
        out = rounded(value, operands, inherited, cost)
        return out.depends(*zip(operands, map(vjp, derivatives), strict=False))


def in_float64(
    name: str,
    function: Callable[..., Any],
    *derivatives: Derivative,
    cost: float = _SPECIAL_COST,
    extra: Callable[..., Radius] | None = None,
) -> None:
    """Register a function that exists only in float64, counting the error that this adds."""

    def evaluate(*values: Array) -> Array:
        narrow = (each.astype(complex if each.dtype.kind == "c" else float) for each in values)
        return np.asarray(function(*narrow)).astype(np.result_type(*values))

    def own_error(*arguments: Any) -> Radius:
        size = np.abs(arguments[-1])
        own = np.where(np.isfinite(size), size, 0) * (LIBRARY_COST * FLOAT64.unit)
        return plus(own, extra(*arguments) if extra else None)

    library(name, evaluate, *derivatives, extra=own_error, cost=cost)


def _scipy(name: str) -> Callable[..., Any]:
    def evaluate(*values: Array) -> Any:
        import scipy.special

        return getattr(scipy.special, name)(*values)

    return evaluate


def _log1p(x: Array) -> Array:
    if x.dtype.kind != "c":
        return np.asarray(np.log1p(x))
    # NumPy forms 1 + x for complex values, which loses small ones.
    near = 0.5 * np.log1p(x.real * (2 + x.real) + x.imag**2) + 1j * np.arctan2(x.imag, 1 + x.real)
    return np.asarray(np.where(np.abs(x) < 0.5, near, np.log(1 + x)))


def _expit(x: Array) -> Array:
    small = np.exp(-np.abs(x))
    return np.asarray(np.where(x >= 0, 1, small) / (1 + small))


def _waves(x: Ball, _: Array) -> Radius:
    """A radius that spans a crest hides it from both ends."""
    return None if x.carried is None else np.minimum(x.carried * x.carried, 2)


def _poles(distance: Callable[[Array], Array]) -> Callable[[Ball, Array], Radius]:
    def extra(x: Ball, _: Array) -> Radius:
        return None if x.carried is None else np.where(x.carried > distance(x.value), np.inf, 0)

    return extra


def _gamma_error(x: Ball, value: Array) -> Radius:
    """These are right only absolutely near their zeros, and below 0 they go through sin(pi x)."""
    to_pole = np.where(x.value > 0, x.value, np.abs(x.value - np.rint(x.value)))
    reflection = np.where(x.value < 0, x.size * (1 + (1 + np.abs(value)) / to_pole), 0)
    error = (1 + reflection) * (LIBRARY_COST * x.arithmetic.unit)
    return plus(error, _poles(lambda _: to_pole)(x, value))


def _logarithm_error(a: Ball, b: Ball, value: Array) -> Radius:
    """The larger operand and the logarithm that is added to it may cancel."""
    logarithm = np.where(np.isfinite(value), np.abs(value - np.maximum(a.value, b.value)), 0)
    sweep = SWEEP.get()
    # Merging two computed logarithms is a sum. With a constant, it is a softplus.
    if a.shape == b.shape and not a.arithmetic.from_catalogue:
        sweep.traits.sums = True
        logarithm = logarithm + bool(sweep.noise) / 2
    return logarithm * (LIBRARY_COST * max(a.arithmetic.unit, a.arithmetic.coarseness))


def _flushed(x: Ball, _: Array) -> Radius:
    """1 / (1 + exp(-x)) is the usual form, and gives zero in place of subnormal results."""
    return np.where(x.value < 0, x.arithmetic.held.smallest_normal, 0)


def _from_the_result(share: Ball, gap: Ball, total: Ball) -> Ball:
    """A share may be taken as exp(operand - total), which magnifies the total's rounding.

    That rounding cannot exceed what the total adds to the larger operand.
    """
    added = np.nan_to_num(np.log1p(np.exp(-magnitude(gap.value))))
    error = np.minimum(total.size * total.arithmetic.coarseness, added) * BASIC_COST
    return widened(share, share.size * np.expm1(error))


def _log_expit_derivative(x: Ball, y: Ball) -> Ball:
    return _from_the_result(1 - call("expit", x), x, y)


def _gaussian(x: Ball) -> Ball:
    return call("exp", -(x * x))


def _normal_density(x: Ball) -> Ball:
    return call("divide", call("exp", x * x * -0.5), _ROOT_TAU)


def _through_erf(x: Ball, _: Array) -> Radius:
    """(1 + erf) / 2 is the usual form. It cancels in the lower tail, so its error is absolute."""
    arithmetic = x.arithmetic
    return np.full(x.shape, max(LIBRARY_COST * arithmetic.unit, arithmetic.coarseness))


def _through_square(sign: int, cost: float) -> Callable[[Ball, Array], Radius]:
    """On one side these go as exp(x * x) or its inverse, which magnifies the square's rounding."""

    def extra(x: Ball, value: Array) -> Radius:
        square = np.where(sign * x.value > 0, np.minimum(x.size, 40) ** 2, 0)
        error = np.where(np.isfinite(value), np.abs(value), 0) * (square * cost * x.arithmetic.unit)
        # SciPy gives zero in place of subnormal results.
        return np.asarray(error + (square > 0) * FLOAT64.smallest_normal)

    return extra


def _digamma_error(x: Ball, value: Array) -> Radius:
    """Small arguments are stepped up to about ten, by terms that cancel near the zero."""
    return plus(_gamma_error(x, value), np.asarray(3 * LIBRARY_COST * x.arithmetic.unit))


def _log_gamma(x: Array) -> Array:
    # SciPy takes 1 / x first, which overflows for a subnormal.
    return np.where(np.abs(x) < 1e-300, -np.log(np.abs(x)), _scipy("gammaln")(x))


def _trigamma(x: Array) -> Array:
    # SciPy steps a negative argument up one at a time, which can take days. So reflect it.
    positive = _scipy("zeta")(2, np.where(x < 0, 1 - x, x))
    reflected = (np.pi / np.sin(np.pi * (x - np.rint(x)))) ** 2 - positive
    return np.asarray(np.where(x < 0, reflected, positive))


def _bessel(name: str) -> Callable[[Array], Array]:
    """SciPy's own overflow as soon as exp(|x|) does, which is before the result."""

    def evaluate(x: Array) -> Array:
        root = np.exp(np.minimum(np.abs(x), 800) / 2)
        return np.asarray(_scipy(f"{name}e")(np.clip(x, -800, 800)) * root * root)

    return evaluate


def _no_limit(x: Ball, _: Array) -> Radius:
    """At infinity libraries give NaN, where the limit is infinite."""
    return np.where(np.isinf(x.value), np.inf, 0)


def _rsqrt(x: Ball) -> Ball:
    return 1 / call("sqrt", x)


# Derivatives are taken from the result where frameworks take them so. That makes them accurate only
# absolutely where the function levels off, and the gradient's radius says so.
library("exp", np.exp, lambda x, y: y)
library("real_exp2", np.exp2)
library("expm1", np.expm1, lambda x, y: y + 1)
library("log", np.log, lambda x, y: 1 / x)
library("log2", np.log2, lambda x, y: 1 / (x * _LN2))
library("log10", np.log10, lambda x, y: 1 / (x * _LN10))
library("log1p", _log1p, lambda x, y: 1 / (1 + x))
library("sqrt", np.sqrt, lambda x, y: 0.5 / y, cost=DIVISION_COST)
library("cbrt", np.cbrt, lambda x, y: 1 / (3 * y * y))
library("sin", np.sin, lambda x, y: call("cos", x), extra=_waves)
library("cos", np.cos, lambda x, y: -call("sin", x), extra=_waves)
library("tan", np.tan, lambda x, y: 1 + y * y, extra=_poles(lambda v: np.abs(np.cos(v))))
library("arcsin", np.arcsin, lambda x, y: _rsqrt(1 - x * x))
library("arccos", np.arccos, lambda x, y: -_rsqrt(1 - x * x))
library("arctan", np.arctan, lambda x, y: 1 / (1 + x * x))
library("sinh", np.sinh, lambda x, y: call("cosh", x))
library("cosh", np.cosh, lambda x, y: call("sinh", x))
library("tanh", np.tanh, lambda x, y: 1 - y * y)
library("arcsinh", np.arcsinh, lambda x, y: _rsqrt(x * x + 1))
library("arccosh", np.arccosh, lambda x, y: _rsqrt(x - 1) * _rsqrt(x + 1))
library("arctanh", np.arctanh, lambda x, y: 1 / (1 - x * x))
library("real_expit", _expit, lambda x, y: y * (1 - y), extra=_flushed)
library("log_expit", lambda x: -np.logaddexp(-x, 0), _log_expit_derivative)
library("hypot", np.hypot, lambda a, b, y: a / y, lambda a, b, y: b / y)
library(
    "arctan2",
    np.arctan2,
    lambda a, b, y: b / (a * a + b * b),
    lambda a, b, y: -a / (a * a + b * b),
)
library(
    "logaddexp",
    np.logaddexp,
    lambda a, b, y: _from_the_result(call("expit", a - b), a - b, y),
    lambda a, b, y: _from_the_result(call("expit", b - a), a - b, y),
    extra=_logarithm_error,
)
in_float64("erf", _scipy("erf"), lambda x, y: _ERF_SCALE * _gaussian(x))
in_float64(
    "erfc", _scipy("erfc"), lambda x, y: -_ERF_SCALE * _gaussian(x), extra=_through_square(1, 4)
)
in_float64(
    "erfcx", _scipy("erfcx"), lambda x, y: 2 * x * y - _ERF_SCALE, extra=_through_square(-1, 4)
)
in_float64("ndtr", _scipy("ndtr"), lambda x, y: _normal_density(x), extra=_through_erf)
in_float64(
    "log_ndtr",
    _scipy("log_ndtr"),
    lambda x, y: call("exp", x * x * -0.5 - y) / _ROOT_TAU,
    extra=_through_square(1, 8),
)
in_float64("erfinv", _scipy("erfinv"), lambda x, y: call("exp", y * y) / _ERF_SCALE)
in_float64("ndtri", _scipy("ndtri"), lambda x, y: call("exp", y * y / 2) * _ROOT_TAU)
in_float64("gammaln", _log_gamma, lambda x, y: call("psi", x), extra=_gamma_error)
in_float64("psi", _scipy("psi"), lambda x, y: call("trigamma", x), extra=_digamma_error)
in_float64("trigamma", _trigamma, extra=_gamma_error)
in_float64("i0", _bessel("i0"), lambda x, y: call("i1", x), extra=_no_limit)
in_float64("i1", _bessel("i1"), lambda x, y: call("i0", x) - y / x, cost=_I1_COST, extra=_no_limit)
in_float64("i0e_of_size", _scipy("i0e"), lambda x, y: call("i1e", x) - y)
in_float64(
    "i1e", _scipy("i1e"), lambda x, y: call("i0e", x) - y * (call("sign", x) + 1 / x), cost=_I1_COST
)

PRIMITIVES.update(
    # exp(-|x|) gives it a kink at zero.
    i0e=lambda x: call("i0e_of_size", call("absolute", x)),
    positive=lambda x: x,
    square=lambda x: x * x if x.discrete else call("power", x, 2),
    reciprocal=lambda x: 1 / x,
    logit=lambda x: call("log", x / (1 - x)),
    logaddexp2=lambda a, b: call("logaddexp", a * _LN2, b * _LN2) / _LN2,
    deg2rad=lambda x: x * (_PI / 180),
    rad2deg=lambda x: x * (180 / _PI),
    ldexp=lambda x, n: x * call("exp2", n),
    xlogy=lambda x, y: zero_where(x.exactly_zero & ~np.isnan(y.value), x * call("log", y)),
)
PRIMITIVES.update(radians=PRIMITIVES["deg2rad"], degrees=PRIMITIVES["rad2deg"])


@primitive("exp2")
def exp2(x: Ball) -> Ball:
    if x.complex:
        # The angle is the imaginary part times log 2, which no library holds exactly.
        return call("exp", x * _LN2)
    return call("real_exp2", detach(x)).depends((x, chain(lambda gradient, y: gradient * y * _LN2)))


@primitive("rsqrt")
def rsqrt(x: Ball) -> Ball:
    derivative = chain(lambda gradient, y: gradient * conjugate(y * y * y * -0.5))
    return _rsqrt(detach(x)).depends((x, derivative))


@primitive("entr")
def entropy(x: Ball) -> Ball:
    plain = detach(x)
    out = choose(x.value < 0, lift(-np.inf, x.arithmetic), -call("xlogy", plain, plain))
    out = undecided_where((x.value < 0) & (radius_or_zero(x.carried, x) >= -x.value), out)
    return out.depends((x, chain(lambda gradient, _: -gradient * (1 + call("log", x)))))


@primitive("expit")
def expit(x: Ball) -> Ball:
    if not x.complex:
        return call("real_expit", x)
    out = 1 / (1 + call("exp", -detach(x)))
    out = widened(out, np.asarray(2 * x.arithmetic.working.smallest_normal))
    return out.depends((x, chain(lambda gradient, y: gradient * conjugate(y * (1 - y)))))


def _power(x: Array, y: Array) -> Array:
    # Given one exponent, NumPy takes shortcuts that are wrong for -0 and -inf.
    return np.asarray(np.power(x, np.full(np.broadcast_shapes(x.shape, y.shape), y)))


def _power_value(x: Ball, y: Ball) -> Ball:
    if x.complex or y.complex:
        base = x if x.complex else x + 0j
        return undecided_where(base.value == 0, call("exp", y * call("log", base)))
    value = _power(x.value, y.value)
    inherited = spread(_power, (x, y), value)
    open_ended = False if x.carried is None else (x.carried > np.abs(x.value)) & (y.value < 0)
    if y.value.size == 1 and y.size == 0.5:
        # Frameworks take that same shortcut, a square root.
        open_ended |= np.signbit(x.value) & (x.size == 0)
    return undecided_where(open_ended, rounded(value, (x, y), inherited, LIBRARY_COST))


@primitive("power", "float_power", integers=True)
def power(x: Ball, y: Ball) -> Ball:
    if not y.tracked and y.carried is None and y.ndim == 0 and y.value == 2:
        out = x * x
        # Unlike a product, a library's square need not be right to the last bit.
        return widened(out, out.size * (LIBRARY_COST * out.arithmetic.unit))

    def by_base(gradient: Ball, _: Ball) -> Ball:
        lower = y - 1
        # A negative base needs a whole exponent, which stays whole in the kernel too.
        whole = (y.value == np.rint(y.value)) & (radius_or_zero(y.carried, y) == 0)
        whole &= y.size <= 2.0**y.arithmetic.stored.precision - 1
        lower = choose(whole, Ball(y.value - 1, y.arithmetic), lower)
        derivative = zero_where(y.value == 0, y * call("power", x, lower))
        # As a function of both, the power jumps at 0 ** 0.
        derivative = undecided_where(y.tracked & (x.value == 0) & (y.value == 0), derivative)
        return gradient * conjugate(derivative)

    def by_exponent(gradient: Ball, out: Ball) -> Ball:
        flat = (x.value == 0) & (y.value.real > 0) & (not out.complex)
        logarithm = call("log", x + 0j if out.complex and not x.complex else x)
        return gradient * conjugate(zero_where(flat, out * logarithm))

    out = _power_value(detach(x), detach(y))
    if out.arithmetic.loose and not y.tracked and y.ndim == 0 and y.value in (-2, 3, 4):
        # Libraries multiply these out, and round each product to the half type.
        out = widened(out, out.rounding(out.arithmetic.stored) * (abs(y.value) - 1) / 2)
    return out.depends((x, chain(by_base)), (y, chain(by_exponent)))
