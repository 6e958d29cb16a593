"""PyTorch's elementwise primitives."""

from collections.abc import Callable
from typing import Any

import numpy as np

from opvet.oracle.composites import gelu, gelu_tanh, huber
from opvet.oracle.conventions import optional, special
from opvet.oracle.core.ball import PRIMITIVES
from opvet.oracle.frontends.aten.table import RULES, rule
from opvet.oracle.frontends.numpy.traced import Traced, balls_of

_SAME_NAME = (
    "exp exp2 expm1 log log2 log10 log1p sqrt sin cos tan sinh cosh tanh erf erfc erfinv i0 floor "
    "ceil trunc sign signbit isnan isinf reciprocal maximum minimum fmax fmin hypot copysign fmod "
    "remainder floor_divide logaddexp logaddexp2 xlogy heaviside deg2rad rad2deg ldexp "
    "logical_and logical_or logical_xor logical_not bitwise_and bitwise_or bitwise_xor"
)
_RENAMED = (
    "abs:absolute neg:negative mul:multiply pow:power sgn:sign sigmoid:expit asin:arcsin "
    "acos:arccos atan:arctan asinh:arcsinh acosh:arccosh atanh:arctanh atan2:arctan2 eq:equal "
    "ne:not_equal lt:less le:less_equal gt:greater ge:greater_equal lgamma:gammaln digamma:psi "
    "bitwise_not:invert special_erfcx:erfcx special_ndtri:ndtri special_i0e:i0e special_i1:i1 "
    "special_i1e:i1e max.other:maximum min.other:minimum _conj_physical:conjugate "
    "__lshift__:left_shift __rshift__:right_shift bitwise_left_shift:left_shift "
    "bitwise_right_shift:right_shift"
)


def _primitive(name: str) -> Callable[..., Traced]:
    return lambda *operands: Traced(PRIMITIVES[name](*balls_of(*operands)))


for _pair in f"{_SAME_NAME} {_RENAMED}".split():
    RULES[f"aten::{_pair.partition(':')[0]}"] = _primitive(_pair.rpartition(":")[2])


def _scaled(x: Any, alpha: Any) -> Any:
    return x if alpha == 1 else x * alpha


rule("add")(lambda x, y, alpha=1: x + _scaled(y, alpha))
rule("sub")(lambda x, y, alpha=1: x - _scaled(y, alpha))
rule("rsub")(lambda x, y, alpha=1: y - _scaled(x, alpha))
rule("rsqrt")(lambda x: (x + 0.0 if x.ball.discrete else x) ** -0.5)
rule("round")(lambda x, decimals=0: np.round(x, decimals))
rule("where")(lambda condition, x, y: np.where(condition, x, y))
rule("masked_fill")(lambda x, mask, value: np.where(mask, value, x))
rule("clamp")(lambda x, low=None, high=None: np.clip(x, low, high))
rule("clamp_min")(lambda x, low: np.maximum(x, low))
rule("clamp_max")(lambda x, high: np.minimum(x, high))
rule("hardtanh")(lambda x, low=-1, high=1: np.clip(x, low, high))
rule("relu")(lambda x: np.maximum(x, 0))
rule("gelu")(lambda x, approximate="none": gelu(x) if approximate == "none" else gelu_tanh(x))
rule("silu")(lambda x: x * special("expit", x))
rule("log_sigmoid_forward")(lambda x: [special("log_expit", x)])
rule("complex")(lambda x, y: x + y * 1j)
rule("polar")(lambda size, angle: size * np.cos(angle) + size * np.sin(angle) * 1j)


@rule("div")
def _divide(x: Any, y: Any, rounding_mode: str | None = None) -> Any:
    if rounding_mode == "trunc":
        whole = all(ball.discrete for ball in balls_of(x, y))
        return (x - np.fmod(x, y)) // y if whole else np.trunc(x / y)
    return x // y if rounding_mode else x / y


@rule("softplus")
def _softplus(x: Any, beta: float = 1, threshold: float = 20) -> Any:
    z = _scaled(x, beta)
    # A kernel need not copy the shortcut above the threshold.
    out = np.where(z > threshold, z + optional(np.logaddexp(-z, 0)), np.logaddexp(z, 0))
    return out if beta == 1 else out / beta


@rule("huber_loss")
def _huber_loss(x: Any, target: Any, reduction: int = 1, delta: float = 1.0) -> Any:
    losses = huber(x - target, delta)
    return losses if reduction == 0 else np.mean(losses) if reduction == 1 else np.sum(losses)
