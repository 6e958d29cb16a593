"""Operators that only a vendor's library has, written in those that every device has.

They are replaced above autograd, so their gradients need no forms of their own.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

PORTABLE: dict[str, Callable[..., Any]] = {}


def portable_form(func: Any) -> Callable[..., Any] | None:
    """For `torch.name`, `torch.ops.aten.name` or one of its overloads."""
    name, _, overload = getattr(func, "__name__", "").partition(".")
    return PORTABLE.get(name) if overload in ("", "default") else None


def _form(names: str) -> Callable[[Callable[..., Any]], None]:
    return lambda function: PORTABLE.update(dict.fromkeys(names.split(), function))


@_form("miopen_batch_norm")
def _batch_norm(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    running_mean: Tensor | None,
    running_var: Tensor | None,
    training: bool,
    exponential_average_factor: float,
    epsilon: float,
) -> tuple[Tensor, ...]:
    statistics = running_mean, running_var, training, exponential_average_factor, epsilon
    return tuple(torch.native_batch_norm(input, weight, bias, *statistics))


@_form("cudnn_batch_norm")
def _batch_norm_with_reserve(*args: Any, **kwargs: Any) -> tuple[Tensor, ...]:
    return *PORTABLE["miopen_batch_norm"](*args, **kwargs), torch.empty(0, dtype=torch.uint8)


@_form("miopen_convolution miopen_depthwise_convolution _mps_convolution")
def _convolution(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    padding: Any,
    stride: Any,
    dilation: Any,
    groups: int,
    *_: Any,
    **__: Any,
) -> Tensor:
    extra = [0] * len(stride)
    return torch.convolution(x, weight, bias, stride, padding, dilation, False, extra, groups)


@_form("miopen_convolution_transpose")
def _transposed(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    padding: Any,
    output_padding: Any,
    stride: Any,
    dilation: Any,
    groups: int,
    *_: Any,
    **__: Any,
) -> Tensor:
    placement = stride, padding, dilation, True, output_padding, groups
    return torch.convolution(x, weight, bias, *placement)


def _without_bias(name: str) -> Callable[..., Any]:
    return lambda x, weight, *args, **kwargs: PORTABLE[name](x, weight, None, *args, **kwargs)


_form("cudnn_convolution")(_without_bias("miopen_convolution"))
_form("cudnn_convolution_transpose")(_without_bias("miopen_convolution_transpose"))
_form("cudnn_grid_sampler")(lambda x, grid: functional.grid_sample(x, grid, align_corners=True))


def _biased(gates: Tensor, bias: Tensor | None) -> Tensor:
    return gates if bias is None else gates + bias


@_form("_thnn_fused_lstm_cell")
def _lstm_cell(
    input_gates: Tensor,
    hidden_gates: Tensor,
    cx: Tensor,
    input_bias: Tensor | None = None,
    hidden_bias: Tensor | None = None,
) -> tuple[Tensor, ...]:
    gates = _biased(input_gates, input_bias) + _biased(hidden_gates, hidden_bias)
    admit, forget, cell, emit = gates.chunk(4, 1)
    admit, forget, cell, emit = admit.sigmoid(), forget.sigmoid(), cell.tanh(), emit.sigmoid()
    state = forget * cx + admit * cell
    return emit * state.tanh(), state, torch.cat([admit, forget, cell, emit], 1)


@_form("_thnn_fused_gru_cell")
def _gru_cell(
    input_gates: Tensor,
    hidden_gates: Tensor,
    hx: Tensor,
    input_bias: Tensor | None = None,
    hidden_bias: Tensor | None = None,
) -> tuple[Tensor, ...]:
    given = _biased(input_gates, input_bias).chunk(3, 1)
    held = _biased(hidden_gates, hidden_bias).chunk(3, 1)
    reset, update = (given[0] + held[0]).sigmoid(), (given[1] + held[1]).sigmoid()
    new = (given[2] + reset * held[2]).tanh()
    return new + update * (hx - new), torch.cat([reset, update, new, hx, held[2]], 1)


_BLOCK = 128


def _scaled(x: Tensor, scale: Tensor) -> Tensor:
    """There is one scale, or one for each row, column or block."""
    for axis, (size, scales) in enumerate(zip(x.shape, scale.shape, strict=False)):
        if scales not in (1, size):
            scale = scale.repeat_interleave(_BLOCK, axis).narrow(axis, 0, size)
    return x.float() * scale


@_form("_scaled_mm")
def _scaled_mm(
    input: Tensor,
    mat2: Tensor,
    scale_a: Tensor,
    scale_b: Tensor,
    bias: Tensor | None = None,
    scale_result: Tensor | None = None,
    out_dtype: torch.dtype | None = None,
    use_fast_accum: bool = False,
) -> Any:
    if scale_a.dtype is not torch.float32 or scale_result is not None:
        # MX scales come swizzled, and libraries differ on what the result's scale does.
        return NotImplemented
    out = _biased(_scaled(input, scale_a) @ _scaled(mat2, scale_b), bias)
    return out.to(out_dtype or input.dtype)
