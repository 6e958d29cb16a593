"""JAX's elementwise primitives, and its own functions that the oracle has as one step."""

import math

import numpy as np

from opvet.dtypes import DTYPES, Array
from opvet.oracle.core.ball import PRIMITIVES, Ball, call, lift
from opvet.oracle.core.rounding import exactly
from opvet.oracle.frontends.jax.precision import converted
from opvet.oracle.frontends.jax.table import RULES, Rule, Step, rule
from opvet.oracle.rules.basic import discrete, imaginary, real
from opvet.oracle.rules.bits import bit_cast
from opvet.oracle.rules.movement import detach, reshape
from opvet.oracle.rules.selection import where

_SAME_NAME = (
    "add exp exp2 expm1 log log1p sqrt rsqrt cbrt sin cos tan sinh cosh tanh erf erfc floor ceil "
    "sign square nextafter jax.logaddexp jax.logaddexp2 jax.logit jax.xlogy jax.hypot"
)
_RENAMED = (
    "add_any:add sub:subtract mul:multiply neg:negative abs:absolute pow:power max:maximum "
    "min:minimum rem:fmod logistic:expit asin:arcsin acos:arccos atan:arctan atan2:arctan2 "
    "asinh:arcsinh acosh:arccosh atanh:arctanh erf_inv:erfinv lgamma:gammaln digamma:psi "
    "bessel_i0e:i0e bessel_i1e:i1e conj:conjugate is_finite:isfinite lt:less le:less_equal "
    "gt:greater ge:greater_equal and:bitwise_and or:bitwise_or xor:bitwise_xor not:invert "
    "shift_left:left_shift jax.log_ndtr:log_ndtr jax.log_sigmoid:log_expit"
)


def _primitive(name: str) -> Rule:
    return lambda _, *operands: PRIMITIVES[name](*operands)


for _pair in f"{_SAME_NAME} {_RENAMED}".split():
    RULES[_pair.partition(":")[0]] = _primitive(_pair.rpartition(":")[2].removeprefix("jax."))

rule("jax.relu")(lambda _, x: call("maximum", x, 0))
rule("clamp")(lambda _, low, x, high: call("minimum", call("maximum", x, low), high))
rule("real")(lambda _, x: real(x))
rule("imag")(lambda _, x: imaginary(x))
rule("complex")(lambda _, x, y: x + y * 1j)
rule("stop_gradient", free=True)(lambda _, x: detach(x))


@rule("convert_element_type", free=True)
def _convert(step: Step, x: Ball) -> Ball:
    source, dtype = step.operands[0].dtype, step.results[0].dtype
    return x if source is dtype else converted(x, source, dtype)


@rule("bitcast_convert_type")
def _bit_cast(step: Step, x: Ball) -> Ball | None:
    source, target = step.operands[0].dtype, step.results[0].dtype
    if x.value.size * source.itemsize != math.prod(step.shape) * target.itemsize:
        return None  # JAX packs several narrow codes into a byte.
    return bit_cast(reshape(x, [x.value.size]), source, target)


@rule("reduce_precision")
def _reduce_precision(step: Step, x: Ball) -> Ball | None:
    bits = 2 ** (step.params["exponent_bits"] - 1), step.params["mantissa_bits"] + 1
    like = next((t for t in DTYPES.values() if (t.max_exponent, t.precision) == bits), None)
    return converted(x, step.operands[0].dtype, like) if like else None


@rule("div")
def _divide(_: Step, x: Ball, y: Ball) -> Ball:
    if not x.discrete:
        return x / y
    # XLA rounds towards zero, and sets every bit where the divisor is zero.
    return discrete(lambda a, b: np.where(b == 0, ~b, (a - np.fmod(a, b)) // b), x, y)


@rule("integer_pow")
def _integer_power(step: Step, x: Ball) -> Ball:
    exponent = step.params["y"]
    if not x.complex or exponent == 2:
        return call("power", x, exponent)
    # Through a logarithm, the power of zero would be left open.
    out = lift(1, x.arithmetic)
    for _ in range(abs(exponent)):
        out = out * x
    return out if exponent >= 0 else 1 / out


@rule("round")
def _round(step: Step, x: Ball) -> Ball:
    if step.params["rounding_method"].name == "AWAY_FROM_ZERO":
        x = exactly(lambda values: np.nextafter(values, values * 2), x)
    return call("rint", x)


@rule("eq ne")
def _equal(step: Step, x: Ball, y: Ball) -> Ball:
    if x is not y or x.discrete:
        return call("equal" if step.name == "eq" else "not_equal", x, y)
    # This is how JAX writes isnan, and no rounding can part a value from itself.
    return call("isnan", x) if step.name == "ne" else call("invert", call("isnan", x))


@rule("lt_to le_to")
def _in_total_order(step: Step, x: Ball, y: Ball) -> Ball:
    """As sorts and searches compare, with NaN last."""
    strict, last = step.name == "lt_to", call("isnan", y)
    if strict:
        last = call("logical_and", last, call("invert", call("isnan", x)))
    return call("logical_or", call("less" if strict else "less_equal", x, y), last)


@rule("shift_right_logical shift_right_arithmetic")
def _shift_right(step: Step, x: Ball, y: Ball) -> Ball:
    kind = f"{'u' if step.name.endswith('logical') else 'i'}{x.value.itemsize}"

    def shift(values: Array, by: Array) -> Array:
        return np.asarray(values.astype(kind) >> by.astype(kind))

    return discrete(shift, x, y)


@rule("select_n", free=True)
def _select(_: Step, which: Ball, out: Ball, *others: Ball) -> Ball:
    for number, case in enumerate(others, 1):
        out = where(which if which.value.dtype == bool else call("equal", which, number), case, out)
    if others and others[0].origins is not None and np.array_equal(out.value, others[0].value):
        # JAX takes the triangle of a factor that is triangular already.
        out.origins = others[0].origins
    return out
