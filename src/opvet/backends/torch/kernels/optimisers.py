"""PyTorch's fused kernels where it has them, and its foreach ones for several parameters."""

from typing import Any

import torch
from torch import Tensor
from torch.optim import _functional

from opvet.backends import modes

_steps: Any = _functional


def _eager() -> bool:
    """A compiler takes the plain loop, and fuses that itself."""
    return not torch.compiler.is_compiling()


def _copies(tensors: Any, count: int) -> list[list[Tensor]]:
    """A step writes in place, and takes a list of parameters, one of gradients, and so on."""
    dense = [each.clone(memory_format=torch.contiguous_format) for each in tensors]
    return [dense[start::count] for start in range(count)]


def _results(*lists: Any) -> list[Tensor]:
    return [each for group in zip(*lists, strict=True) for each in group]


def _counters(params: Any, step: int) -> list[Tensor]:
    """Fused kernels want float32. A compiled step finds its bias corrections in this type."""
    wide = not _eager() and params[0].dtype == torch.float64
    dtype = torch.float64 if wide else torch.float32
    return [torch.full((), step - 1.0, dtype=dtype, device=each.device) for each in params]


def _descend(tensors: Any, mu: float, **settings: Any) -> Any:
    params, grads, *state = _copies(tensors, 3 if mu else 2)
    velocities: Any = state[0] if state else [None]
    _steps.sgd(params, grads, velocities, momentum=mu, dampening=0, maximize=False, **settings)
    return _results(params, *state)


def sgd(param: Tensor, grad: Tensor, lr: float) -> Any:
    return _descend([param, grad], 0, lr=lr, weight_decay=0, nesterov=False, fused=_eager())


def momentum(*tensors: Tensor, **settings: Any) -> Any:
    return _descend(tensors, fused=_eager(), **settings)


def merged_momentum(*tensors: Tensor, **settings: Any) -> Any:
    return _descend(tensors, foreach=True, **settings)


def _adam(tensors: Any, step: int, weight_decay: float = 0, **settings: Any) -> Any:
    params, grads, means, squares = _copies(tensors, 4)
    settings |= {"amsgrad": False, "maximize": False, "weight_decay": weight_decay}
    _steps.adam(params, grads, means, squares, [], _counters(params, step), **settings)
    return _results(params, means, squares)


def adam(*tensors: Tensor, **settings: Any) -> Any:
    return _adam(tensors, fused=_eager(), **settings)


def adamw(*tensors: Tensor, **settings: Any) -> Any:
    return _adam(tensors, fused=_eager(), decoupled_weight_decay=True, **settings)


def merged_adam(*tensors: Tensor, **settings: Any) -> Any:
    return _adam(tensors, foreach=_eager(), **settings)


def adamax(*tensors: Tensor, step: int, **settings: Any) -> Any:
    params, grads, means, peaks = _copies(tensors, 4)
    counters = _counters(params, step)
    _steps.adamax(params, grads, means, peaks, counters, eps=0, weight_decay=0, **settings)
    return _results(params, means, peaks)


def adagrad(*tensors: Tensor, **settings: Any) -> Any:
    params, grads, totals = _copies(tensors, 3)
    settings |= {"weight_decay": 0, "lr_decay": 0, "maximize": False}
    _steps.adagrad(params, grads, totals, _counters(params, 1), fused=_eager(), **settings)
    return _results(params, totals)


def adadelta(*tensors: Tensor, **settings: Any) -> Any:
    params, grads, squares, moved = _copies(tensors, 4)
    settings |= {"weight_decay": 0, "maximize": False}
    _steps.adadelta(params, grads, squares, moved, _counters(params, 1), **settings)
    return _results(params, squares, moved)


def rmsprop(*tensors: Tensor, lr: float, rho: float, mu: float, eps: float) -> Any:
    if eps:
        raise modes.NotRun("PyTorch adds eps outside the root")
    params, grads, squares, velocities = _copies(tensors, 4)
    # PyTorch's velocity leaves out the learning rate.
    velocities[0] /= lr
    settings: Any = {"lr": lr, "alpha": rho, "momentum": mu, "eps": 0, "weight_decay": 0}
    counters = _counters(params, 1)
    _steps.rmsprop(params, grads, squares, [], velocities, counters, centered=False, **settings)
    return params[0], squares[0], velocities[0] * lr


def unscale(*grads: Tensor, scale: float) -> Any:
    (out,), device = _copies(grads, 1), grads[0].device
    found, inverse = torch.zeros((), device=device), torch.full((), 1 / scale, device=device)
    torch._amp_foreach_non_finite_check_and_unscale_(out, found, inverse)
    return found.bool(), *out


def squared_norm(x: Tensor) -> Tensor:
    return torch.dot(x.flatten(), x.flatten())


def clip_by_norm(x: Tensor, max_norm: float) -> Any:
    # torch.renorm and clip_grad_norm_ both add an eps to the norm.
    norm = torch.linalg.vector_norm(x, dtype=torch.promote_types(x.dtype, torch.float32))
    return x * (max_norm / norm.clamp(min=max_norm))
