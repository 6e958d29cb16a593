"""Operators that have neither a rule nor a decomposition, written in those that have.

A formula takes the operator's arguments by name. It returns what the operator returns, and writes
what it writes. A backward formula uses the saved tensors that it is given, so that a fault of the
forward kernel is not blamed on the backward one.
"""

import functools
import itertools
import math
import re
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

Formula = Callable[..., Any]

_FORMULAS: dict[str, Formula] = {}
_WHICH = "operator"
"""A formula that serves several operators gets the name of the one at hand under this one."""


class NoFormula(Exception):
    """Says why the call cannot be judged."""


@functools.cache
def formula_for(name: str) -> Formula | None:
    found = (each for pattern, each in _FORMULAS.items() if re.fullmatch(pattern, name))
    formula = next(found, None)
    return formula and functools.partial(formula, **{_WHICH: name})


def _formula(pattern: str) -> Callable[[Formula], Formula]:
    return lambda formula: _FORMULAS.setdefault(pattern, formula)


def _wide(x: Tensor) -> Tensor:
    return x.float() if x.dtype.itemsize < 4 else x


@_formula(r"_?convolution(_overrideable)?")
def _convolution(input: Tensor, weight: Tensor, bias: Tensor | None, **given: Any) -> Tensor:
    names = ("stride", "padding", "dilation", "transposed", "output_padding", "groups")
    return torch.convolution(input, weight, bias, *(given[name] for name in names))


def _cropped(gradient: Tensor, like: Tensor) -> Tensor:
    """A stride that does not divide the size leaves positions over."""
    return gradient[(slice(None), slice(None), *(slice(size) for size in like.shape[2:]))]


@_formula(r"convolution_backward(_overrideable)?")
def _convolution_backward(
    grad_output: Tensor,
    input: Tensor,
    weight: Tensor,
    transposed: bool,
    groups: int,
    output_mask: Sequence[bool],
    **given: Any,
) -> list[Tensor | None]:
    rank = input.ndim - 2
    stride, padding, dilation = (
        list(given[name]) * (rank // len(given[name])) for name in ("stride", "padding", "dilation")
    )
    gradients: list[Tensor | None] = [None] * 3
    if output_mask[0]:
        sizes = zip(input.shape[2:], grad_output.shape[2:], weight.shape[2:], strict=True)
        extra = [
            0 if transposed else n + 2 * p - (m - 1) * s - d * (k - 1) - 1
            for (n, m, k), s, p, d in zip(sizes, stride, padding, dilation, strict=True)
        ]
        placement = stride, padding, dilation, not transposed, extra, groups
        gradient = torch.convolution(grad_output, weight, None, *placement)
        gradients[0] = _cropped(gradient, input)
    if output_mask[1]:
        # The same convolution with the batch as its channels, and stride and dilation swapped.
        image, kernel = (grad_output, input) if transposed else (input, grad_output)
        image = torch.unflatten(image, 1, (groups, -1)).transpose(0, 2).flatten(1, 2)
        placement = dilation, padding, stride, False, [0] * rank, groups
        gradient = torch.convolution(image, kernel.transpose(0, 1), None, *placement)
        gradients[1] = _cropped(gradient.transpose(0, 1), weight)
    if output_mask[2]:
        gradients[2] = grad_output.sum([0, *range(2, rank + 2)])
    return gradients


@_formula(r"(adaptive_max_pool\dd|max_pool\dd_with_indices)_backward")
def _max_pool_backward(
    grad_output: Tensor, self: Tensor, indices: Tensor, operator: str, **_: Any
) -> Tensor:
    first = -3 if "3d" in operator else -2
    zeros = _wide(self.new_zeros(self.shape).flatten(first))
    summed = zeros.scatter_add(-1, indices.flatten(first), _wide(grad_output).flatten(first))
    return summed.reshape(self.shape).to(self.dtype)


def _spread(gradient: Tensor, matrices: Sequence[Any]) -> Tensor:
    """Apply one matrix along each of the last axes."""
    out = _wide(gradient)
    for axis, matrix in enumerate(matrices, -len(matrices)):
        out = (out.movedim(axis, -1) @ torch.as_tensor(matrix, dtype=out.dtype)).movedim(-1, axis)
    return out.to(gradient.dtype)


def _shares(start: int, stop: int, size: int, divisor: int) -> list[float]:
    return [(start <= position < stop) / divisor for position in range(size)]


@_formula(r"_adaptive_avg_pool\dd_backward")
def _adaptive_pool_backward(grad_output: Tensor, self: Tensor, operator: str, **_: Any) -> Tensor:
    def matrix(made: int, size: int) -> list[list[float]]:
        windows = ((i * size // made, -(-(i + 1) * size // made)) for i in range(made))
        return [_shares(start, stop, size, stop - start) for start, stop in windows]

    first = -3 if "3d" in operator else -2
    return _spread(grad_output, list(map(matrix, grad_output.shape[first:], self.shape[first:])))


@_formula(r"avg_pool\dd_backward")
def _average_pool_backward(grad_output: Tensor, self: Tensor, operator: str, **given: Any) -> Any:
    rank, divisor = 3 if "3d" in operator else 2, given["divisor_override"]

    def matrix(made: int, size: int, window: int, stride: int, pad: int) -> list[list[float]]:
        rows, counted = [], pad * given["count_include_pad"]
        for start in range(-pad, made * stride - pad, stride):
            count = min(start + window, size + counted) - max(start, -counted)
            rows.append(_shares(start, start + window, size, 1 if divisor else count))
        return rows

    placement = (given["kernel_size"], given["stride"] or given["kernel_size"], given["padding"])
    per_axis = (list(each) * (rank // len(each)) for each in placement)
    matrices = list(map(matrix, grad_output.shape[-rank:], self.shape[-rank:], *per_axis))
    return _spread(grad_output / divisor if divisor else grad_output, matrices)


@_formula(r"upsample_nearest\dd_backward")
def _nearest_backward(grad_output: Tensor, input_size: Sequence[int], **given: Any) -> Tensor:
    pairs = list(zip(grad_output.shape[2:], input_size[2:], strict=True))
    scales = [value for name, value in given.items() if name.startswith("scales")]
    if any(m % n or s not in (None, m // n) for (m, n), s in zip(pairs, scales, strict=True)):
        # Which element is nearest then depends on how the kernel rounds the scale.
        raise NotImplementedError
    blocks = [size for m, n in pairs for size in (n, m // n)]
    split = grad_output.reshape(*grad_output.shape[:2], *blocks)
    return split.sum(list(range(3, split.ndim, 2)))


@_formula(r"upsample_(bi|tri)?linear\dd_backward")
def _linear_backward(
    grad_output: Tensor, input_size: Sequence[int], align_corners: bool, **given: Any
) -> Tensor:
    def matrix(made: int, size: int, scale: float | None) -> Tensor:
        places = torch.arange(made, dtype=_wide(grad_output).dtype)
        if align_corners:
            places = places * ((size - 1) / max(made - 1, 1))
        elif made != size:
            places = (places + 0.5) * (1 / scale if scale else size / made) - 0.5
        return (1 - (places.clamp(0, size - 1)[:, None] - torch.arange(size)).abs()).clamp_min(0)

    scales = [value for name, value in given.items() if name.startswith("scales")]
    return _spread(grad_output, list(map(matrix, grad_output.shape[2:], input_size[2:], scales)))


@_formula(r"_grouped_mm")
def _grouped_product(self: Tensor, mat2: Tensor, offs: Tensor | None, **given: Any) -> Tensor:
    """A matrix is split into groups at the offsets. What lies past the last is left unwritten."""
    if offs is None or given["bias"] is not None or self.ndim != 2:
        raise NotImplementedError
    groups = [slice(*ends) for ends in itertools.pairwise([0, *_plainly(offs)])]
    if mat2.ndim == 2:
        out = torch.stack([self[:, group] @ mat2[group] for group in groups])
    else:
        out = self.new_empty(len(self), mat2.shape[-1])
        for group, matrix in zip(groups, mat2, strict=True):
            out[group] = self[group] @ matrix
    return out.to(given["out_dtype"] or self.dtype)


def _plainly(x: Tensor) -> list[Any]:
    """The values of an input that decides which steps are taken, past the oracle's tracer."""
    with torch._C.DisableTorchFunction(), torch._C._DisableTorchDispatch():
        return x.reshape(-1).tolist()


@_formula(r"_index_put_impl_")
def _index_put(self: Tensor, indices: Any, values: Tensor, accumulate: bool, **_: Any) -> Tensor:
    torch.ops.aten.index_put_(self, indices, values, accumulate)
    return self


def _for_each_head(x: Tensor, query: Tensor) -> Tensor:
    return _wide(x).unsqueeze(2).expand(-1, -1, query.shape[1] // x.shape[1], -1, -1).flatten(1, 2)


def _scores(query: Tensor, key: Tensor, given: dict[str, Any]) -> tuple[Tensor, float]:
    if given["dropout_p"]:
        raise NoFormula("its dropout mask stays inside the kernel")
    scale = query.shape[-1] ** -0.5 if given["scale"] is None else given["scale"]
    scores = _wide(query) @ _for_each_head(key, query).mT * scale
    if (mask := given.get("attn_mask", given.get("attn_bias"))) is not None:
        scores = scores + mask
    if given["is_causal"]:
        rows, columns = scores.shape[-2:]
        # A GPU's FlashAttention aligns the mask with the last query, and others with the first.
        last = "flash" in given[_WHICH] and "cpu" not in given[_WHICH]
        future = torch.arange(columns) > torch.arange(rows)[:, None] + last * (columns - rows)
        scores = scores.masked_fill(future, -math.inf)
    return scores, scale


def _weights(scores: Tensor) -> tuple[Tensor, Tensor]:
    """Also marks the rows in which every key is masked, which give zeros."""
    empty = (scores == -math.inf).all(-1, keepdim=True)
    return scores.masked_fill(empty, 0).softmax(-1).masked_fill(empty, 0), empty


@_formula(r"_scaled_dot_product_\w+_backward")
def _attention_backward(
    query: Tensor, key: Tensor, value: Tensor, out: Tensor, logsumexp: Tensor, **given: Any
) -> list[Tensor | None]:
    scores, scale = _scores(query, key, given)
    if logsumexp.shape == scores.shape[:-1] and "overrideable" not in given[_WHICH]:
        weights = (scores - logsumexp.unsqueeze(-1)).exp().masked_fill(scores == -math.inf, 0)
    else:
        weights = _weights(scores)[0]
    upstream = _wide(given["grad_out"] if "grad_out" in given else given["grad_out_"])
    mean = (upstream * _wide(out)).sum(-1, keepdim=True)
    moved = weights * (upstream @ _for_each_head(value, query).mT - mean)

    def shared(gradient: Tensor, like: Tensor) -> Tensor:
        return torch.unflatten(gradient, 1, (like.shape[1], -1)).sum(2).to(like.dtype)

    bias = given.get("attn_bias") if given.get("grad_input_mask", [False])[-1] else None
    return [
        (moved @ _for_each_head(key, query) * scale).to(query.dtype),
        shared(moved.mT @ _wide(query) * scale, key),
        shared(weights.mT @ upstream, value),
        None if bias is None else moved.sum_to_size(bias.shape).to(bias.dtype),
    ]


@_formula(r"_scaled_dot_product_(flash|efficient|cudnn|fused)_attention\w*")
def _attention(query: Tensor, key: Tensor, value: Tensor, **given: Any) -> list[Tensor | None]:
    scores = _scores(query, key, given)[0]
    weights, empty = _weights(scores)
    out = (weights @ _for_each_head(value, query)).to(query.dtype)
    if "cpu" not in given[_WHICH]:
        # Each library pads and lays out its logsumexp in its own way.
        return [out, None]
    return [out, scores.masked_fill(empty, 0).logsumexp(-1).masked_fill(empty.squeeze(-1), 0)]


@_formula(r"_foreach_\w+")
def _foreach(operator: str, **given: Any) -> Any:
    """Like the optimisers below, it gets lists of one tensor."""
    name = operator.removeprefix("_foreach_")
    given = {key: value[0] if isinstance(value, list) else value for key, value in given.items()}
    first, *others = (value for key, value in given.items() if key not in ("alpha", "dtype"))
    options: dict[str, Any] = {key: given[key] for key in ("alpha", "dtype") if key in given}
    plain = name.removesuffix("_")
    if plain in ("addcmul", "addcdiv"):
        if isinstance(others[-1], Tensor):
            raise NoFormula("its scalars come in a tensor")
        options["value"] = others.pop()
    if plain == "copy":
        return first.copy_(others[0])
    renamed = {"norm": "linalg_vector_norm", "maximum": "clamp_min", "minimum": "clamp_max"}
    result = getattr(torch.ops.aten, renamed.get(plain, plain))(first, *others, **options)
    return [result] if plain == name else first.copy_(result)


@_formula(r"_amp_foreach_non_finite_check_and_unscale_")
def _unscale(self: list[Tensor], found_inf: Tensor, inv_scale: Tensor, **_: Any) -> None:
    found_inf.masked_fill_((self[0].isnan() | self[0].isinf()).any(), 1)
    self[0].copy_(_wide(self[0]) * inv_scale.reshape(()))


def _gradient(grads: list[Tensor], given: dict[str, Any]) -> Tensor:
    if (scale := given["grad_scale"]) is not None:
        grads[0].copy_(_wide(grads[0]) / scale.reshape(()))
    return -_wide(grads[0]) if given["maximize"] else _wide(grads[0])


def _optimiser(pattern: str) -> Callable[[Formula], Formula]:
    """The decorated function gives pairs of a tensor and its new values."""

    def register(step: Formula) -> Formula:
        def formula(self: list[Tensor], grads: list[Tensor], **given: Any) -> None:
            if given["found_inf"] is not None and any(_plainly(given["found_inf"])):
                return
            for target, values in step(self[0], _gradient(grads, given), **given):
                target.copy_(values)

        return _formula(pattern)(formula)

    return register


@_optimiser(r"_fused_adamw?_")
def _adam(
    parameter: Tensor, gradient: Tensor, lr: Any, beta1: float, beta2: float, **o: Any
) -> Any:
    values, step = _wide(parameter), o["state_steps"][0].double().reshape(())
    if o[_WHICH] == "_fused_adamw_":
        values = values * (1 - lr * o["weight_decay"])
    elif o["weight_decay"]:
        gradient = gradient + values * o["weight_decay"]
    mean = _wide(o["exp_avgs"][0]) * beta1 + gradient * (1 - beta1)
    square = _wide(o["exp_avg_sqs"][0]) * beta2 + gradient * gradient * (1 - beta2)
    largest = torch.maximum(_wide(o["max_exp_avg_sqs"][0]), square) if o["amsgrad"] else square
    size = largest.sqrt() / (1 - beta2**step).sqrt() + o["eps"]
    values = values - lr / (1 - beta1**step) * mean / size
    state = [*o["exp_avgs"], *o["exp_avg_sqs"], *o["max_exp_avg_sqs"]]
    return zip([parameter, *state], [values, mean, square, largest], strict=False)


@_optimiser(r"_fused_sgd_")
def _sgd(parameter: Tensor, gradient: Tensor, lr: Any, momentum: float, **o: Any) -> Any:
    gradient, changes = gradient + _wide(parameter) * o["weight_decay"], []
    for buffer in o["momentum_buffer_list"]:
        moving = gradient
        if not o["is_first_step"]:
            moving = _wide(buffer) * momentum + gradient * (1 - o["dampening"])
        gradient = gradient + moving * momentum if o["nesterov"] else moving
        changes.append((buffer, moving))
    return [*changes, (parameter, _wide(parameter) - gradient * lr)]


@_optimiser(r"_fused_adagrad_")
def _adagrad(parameter: Tensor, gradient: Tensor, lr: Any, **o: Any) -> Any:
    gradient = gradient + _wide(parameter) * o["weight_decay"]
    total = _wide(o["state_sums"][0]) + gradient * gradient
    rate = lr / (1 + (o["state_steps"][0].reshape(()) - 1) * o["lr_decay"])
    values = _wide(parameter) - rate * gradient / (total.sqrt() + o["eps"])
    return [(o["state_sums"][0], total), (parameter, values)]
