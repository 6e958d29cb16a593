"""One step of an optimiser, and what comes before it: unscaling and clipping the gradients.

A step takes the parameter, its gradient and the state, and gives the new parameter and state.
`step` counts from 1.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from opvet.inputs.plans import LONG, MIXED, VAST, forward
from opvet.inputs.specs import CallSpec, Family, aligned, in_every_dtype, named
from opvet.ops.operator import operator
from opvet.oracle.composites import either
from opvet.oracle.conventions import unspecified

_step = partial(operator, differentiable=False)

_SIGNED: dict[str, Any] = {}
_SQUARES = {"low": 0, "mirrored": True}
_NORMAL = forward("normal")


def _steps(
    state: Sequence[Mapping[str, Any]],
    coarse: Mapping[str, Any],
    *others: Mapping[str, Any],
    merged: bool = False,
) -> Family:
    """The `coarse` settings are so large that each term shows in the parameter, even in bfloat16,
    and every dtype holds them exactly. The others change some of them."""

    def spec(sizes: Sequence[int], changes: Mapping[str, Any] = {}) -> CallSpec:
        tensors = (
            named((size,), f"n{number}", **options)
            for number, size in enumerate(sizes if merged else sizes[:1])
            for options in (_SIGNED, _SIGNED, *state)
        )
        return CallSpec(tuple(tensors), {**coarse, **changes})

    return in_every_dtype(
        # A parameter of zero leaves the update alone to be seen.
        [_NORMAL, forward("zeros", "varied"), forward("small"), forward("normal", "nan")],
        spec((333, 17, 64)),
        *(spec((70, 3), changes).using(_NORMAL) for changes in others),
        long=spec((LONG, 5)).using(_NORMAL),
        vast=spec((VAST, 2)).using(_NORMAL),
    )


def _rest(share: float, like: Any, power: int = 1) -> Any:
    """1 - share ** power, for which a kernel may round the share first."""
    held = np.full_like(like, share, shape=())
    return 1 - (held if power == 1 else held**power)


def _average(old: Any, new: Any, decay: float) -> Any:
    share = _rest(decay, old)
    return either(decay * old + share * new, old + share * (new - old))


def _each_parameter(rule: Any, tensors: Sequence[Any], count: int, **settings: Any) -> list[Any]:
    groups = (tensors[start : start + count] for start in range(0, len(tensors), count))
    return [out for group in groups for out in rule(*group, **settings)]


@_step(_steps([], {"lr": 0.375}, {"lr": 0.01}))
def sgd(param: Any, grad: Any, *, lr: float) -> Any:
    return param - lr * grad


_MOMENTUM = (
    {"lr": 0.375, "mu": 0.75, "nesterov": False, "weight_decay": 0.0},
    {"nesterov": True, "weight_decay": 0.25},
    {"lr": 0.01, "mu": 0.9, "weight_decay": 0.125},
)


@_step(_steps([_SIGNED], *_MOMENTUM))
def momentum(
    param: Any,
    grad: Any,
    velocity: Any,
    *,
    lr: float,
    mu: float,
    nesterov: bool = False,
    weight_decay: float = 0.0,
) -> Any:
    grad = grad + weight_decay * param if weight_decay else grad
    velocity = mu * velocity + grad
    return param - lr * (grad + mu * velocity if nesterov else velocity), velocity


@_step(_steps([_SIGNED], *_MOMENTUM[:2], merged=True))
def merged_momentum(
    *tensors: Any, lr: float, mu: float, nesterov: bool = False, weight_decay: float = 0.0
) -> Any:
    """`momentum` for several parameters, each followed by its gradient and its state."""
    return _each_parameter(
        momentum, tensors, 3, lr=lr, mu=mu, nesterov=nesterov, weight_decay=weight_decay
    )


_ADAM = {"lr": 0.5, "beta1": 0.75, "beta2": 0.875, "eps": 2.0**-6, "step": 2}
_USUAL_ADAM = {"beta1": 0.9, "beta2": 0.999, "eps": 1e-8, "step": 1000}
_MOMENTS = _SIGNED, _SQUARES


@_step(_steps(_MOMENTS, _ADAM, {"step": 1}, _USUAL_ADAM))
def adam(
    param: Any,
    grad: Any,
    mean: Any,
    square: Any,
    *,
    lr: float,
    beta1: float,
    beta2: float,
    eps: float,
    step: int,
) -> Any:
    mean, square = _average(mean, grad, beta1), _average(square, grad * grad, beta2)
    spread = np.sqrt(square / _rest(beta2, param, step)) + eps
    return param - lr * (mean / _rest(beta1, param, step)) / spread, mean, square


@_step(_steps(_MOMENTS, _ADAM | {"weight_decay": 0.25}, _USUAL_ADAM | {"weight_decay": 0.0}))
def adamw(
    param: Any,
    grad: Any,
    mean: Any,
    square: Any,
    *,
    lr: float,
    beta1: float,
    beta2: float,
    eps: float,
    step: int,
    weight_decay: float,
) -> Any:
    decayed = param * _rest(lr * weight_decay, param)
    return adam(decayed, grad, mean, square, lr=lr, beta1=beta1, beta2=beta2, eps=eps, step=step)


@_step(_steps(_MOMENTS, _ADAM, _USUAL_ADAM, merged=True))
def merged_adam(*tensors: Any, lr: float, beta1: float, beta2: float, eps: float, step: int) -> Any:
    """`adam` for several parameters, each followed by its gradient and its state."""
    return _each_parameter(adam, tensors, 4, lr=lr, beta1=beta1, beta2=beta2, eps=eps, step=step)


@_step(_steps(_MOMENTS, {"lr": 0.5, "beta1": 0.75, "beta2": 0.875, "step": 2}, {"step": 1}))
def adamax(
    param: Any, grad: Any, mean: Any, peak: Any, *, lr: float, beta1: float, beta2: float, step: int
) -> Any:
    """As published, with no eps: frameworks add one in different places."""
    mean, peak = _average(mean, grad, beta1), np.maximum(beta2 * peak, np.abs(grad))
    return param - lr / _rest(beta1, param, step) * mean / peak, mean, peak


@_step(_steps([_SQUARES], {"lr": 0.5, "eps": 2.0**-6}, {"lr": 0.01, "eps": 1e-6}))
def adagrad(param: Any, grad: Any, total: Any, *, lr: float, eps: float) -> Any:
    total = total + grad * grad
    return param - lr * grad / (np.sqrt(total) + eps), total


@_step(_steps([_SQUARES] * 2, {"lr": 0.5, "rho": 0.75, "eps": 2.0**-6}, {"rho": 0.95, "eps": 1e-6}))
def adadelta(
    param: Any, grad: Any, square: Any, moved: Any, *, lr: float, rho: float, eps: float
) -> Any:
    square = _average(square, grad * grad, rho)
    update = np.sqrt((moved + eps) / (square + eps)) * grad
    return param - lr * update, square, _average(moved, update * update, rho)


@_step(
    _steps([_SQUARES, _SIGNED], {"lr": 0.5, "rho": 0.75, "mu": 0.625, "eps": 0.0}, {"eps": 0.25})
)
def rmsprop(
    param: Any,
    grad: Any,
    square: Any,
    velocity: Any,
    *,
    lr: float,
    rho: float,
    mu: float,
    eps: float,
) -> Any:
    """eps is under the root, and the velocity includes the learning rate."""
    square = _average(square, grad * grad, rho)
    velocity = mu * velocity + lr * grad / np.sqrt(square + eps)
    return param - velocity, square, velocity


def _gradients(*sizes: int, scale: float) -> CallSpec:
    tensors = (named((size,), f"n{number}") for number, size in enumerate(sizes))
    return CallSpec(tuple(tensors), {"scale": scale})


def _ending_in(value: float) -> CallSpec:
    last = {"fixed": np.append(np.ones(LONG - 1), value), "axes": (None,)}
    return _gradients(3, LONG, scale=8.0).with_tensors({1: last}).using(forward("nonzero"))


@_step(
    in_every_dtype(
        # The sum of the largest numbers overflows, though each is finite.
        [_NORMAL, *map(forward, ("lowest", "nan", "infinite")), forward("normal", "nan")],
        _gradients(333, 1, 64, scale=1024.0),
        _gradients(70, scale=65536.0),
        *map(_ending_in, (np.inf, -np.inf, np.nan)),
    )
)
def unscale(*grads: Any, scale: float) -> Any:
    """Whether any gradient is not finite, and then each divided by the loss scale. If one is not,
    the step is skipped, and so the quotients may be anything."""
    found = np.any(~np.isfinite(np.concatenate(grads)))
    return found, *(unspecified(found, grad / scale) for grad in grads)


_NORMS = [_NORMAL, *map(forward, ("small", "varied", "huge", "zeros", "nan"))]


@operator(
    in_every_dtype(
        [replace(plan, upstream="normal") for plan in _NORMS[:4]] + _NORMS[4:],
        aligned((9, 37)),
        aligned((1,)),
        long=aligned((4, LONG)).using(forward(MIXED)),
        vast=aligned((VAST,)).using(forward("sparse")),
    )
)
def squared_norm(x: Any) -> Any:
    return np.sum(x * x)


@_step(
    in_every_dtype(
        _NORMS,
        aligned((9, 37), max_norm=2.0),
        aligned((3,), max_norm=0.125),
        long=aligned((LONG,), max_norm=1.0).using(forward("spiked")),
    )
)
def clip_by_norm(x: Any, *, max_norm: float) -> Any:
    """Scale the whole tensor down, if its norm is larger."""
    return x * (max_norm / np.maximum(np.sqrt(squared_norm(x)), max_norm))
