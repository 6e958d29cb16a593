"""The kernels that `paddle.optimizer` calls. They write in place, so they are given copies."""

from typing import Any

import paddle
from paddle import Tensor, _C_ops

from opvet.backends import modes

# Its type stubs list the arguments in another order.
_ops: Any = _C_ops


def _copies(tensors: Any) -> list[Tensor]:
    return [paddle.assign(each) for each in tensors]


def _number(value: float, like: Tensor) -> Tensor:
    return paddle.full([1], value, "float64" if like.dtype == paddle.float64 else "float32")


def _results(*lists: Any) -> list[Tensor]:
    return [each for group in zip(*lists, strict=True) for each in group]


def sgd(param: Tensor, grad: Tensor, lr: float) -> Any:
    return _ops.sgd_(paddle.assign(param), _number(lr, param), grad, None, False)[0]


def momentum(*tensors: Tensor, lr: float, mu: float, nesterov: bool, weight_decay: float) -> Any:
    decay = "l2_decay" if weight_decay else "", weight_decay
    rate = _number(lr, tensors[0])
    return _ops.momentum_(*_copies(tensors), rate, None, mu, nesterov, *decay, False, 1.0)[:2]


def merged_momentum(
    *tensors: Tensor, lr: float, mu: float, nesterov: bool, weight_decay: float
) -> Any:
    if not paddle.in_dynamic_mode():
        raise modes.NotRun("Paddle's executor does not give merged_momentum its lists in place")
    lists, count = [_copies(tensors[start::3]) for start in range(3)], len(tensors) // 3
    decay = ["l2_decay" if weight_decay else ""] * count, [weight_decay] * count
    rate = [_number(lr, tensors[0])]
    _ops.merged_momentum_(*lists, rate, None, mu, nesterov, *decay, False, 1.0)
    return _results(lists[0], lists[2])


def _adam_operands(tensors: Any, lr: float, beta1: float, beta2: float, step: int) -> list[Any]:
    param, grad, mean, square = _copies(tensors)
    powers = (_number(beta**step, param) for beta in (beta1, beta2))
    return [param, grad, _number(lr, param), mean, square, None, *powers, None]


def adam(*tensors: Tensor, lr: float, beta1: float, beta2: float, eps: float, step: int) -> Any:
    operands = _adam_operands(tensors, lr, beta1, beta2, step)
    return _ops.adam_(*operands, None, beta1, beta2, eps, False, 1000, False, False, False)[:3]


def adamw(
    *tensors: Tensor,
    lr: float,
    beta1: float,
    beta2: float,
    eps: float,
    step: int,
    weight_decay: float,
) -> Any:
    operands = _adam_operands(tensors, lr, beta1, beta2, step)
    settings = beta1, beta2, eps, 1.0, weight_decay, bool(weight_decay)
    return _ops.adamw_(*operands, None, *settings, False, 1000, False, False, False)[:3]


def merged_adam(
    *tensors: Tensor, lr: float, beta1: float, beta2: float, eps: float, step: int
) -> Any:
    groups = [tensors[start : start + 4] for start in range(0, len(tensors), 4)]
    columns = zip(*(_adam_operands(each, lr, beta1, beta2, step) for each in groups), strict=True)
    lists = [None if each[0] is None else list(each) for each in columns]
    _ops.merged_adam_(*lists, beta1, beta2, eps, False, False, False)
    return _results(lists[0], *lists[3:5])


def adamax(*tensors: Tensor, lr: float, beta1: float, beta2: float, step: int) -> Any:
    param, grad, mean, peak = _copies(tensors)
    rate, power = _number(lr, param), _number(beta1**step, param)
    return _ops.adamax_(param, grad, rate, mean, peak, power, None, beta1, beta2, 0.0, False)[:3]


def adagrad(*tensors: Tensor, lr: float, eps: float) -> Any:
    return _ops.adagrad_(*_copies(tensors), _number(lr, tensors[0]), None, eps, False)[:2]


def adadelta(*tensors: Tensor, lr: float, rho: float, eps: float) -> Any:
    return _ops.adadelta_(*_copies(tensors), _number(lr, tensors[0]), None, rho, eps, False)[:3]


def rmsprop(*tensors: Tensor, lr: float, rho: float, mu: float, eps: float) -> Any:
    param, grad, square, velocity = _copies(tensors)
    param, velocity, square, *_ = _ops.rmsprop_(
        param, square, grad, velocity, _number(lr, param), None, None, eps, rho, mu, False, False
    )
    return param, square, velocity


def unscale(*grads: Tensor, scale: float) -> Any:
    out, found = _ops.check_finite_and_unscale_(_copies(grads), _number(scale, grads[0]))
    return found.reshape([]), *out


def clip_by_norm(x: Tensor, max_norm: float) -> Any:
    return _ops.clip_by_norm(x, max_norm)


def squared_norm(x: Tensor) -> Any:
    return _ops.squared_l2_norm(x).reshape([])
