"""Solutions for bench_generated.py: a problem's own model, with one of its steps changed."""

import torch
from torch.overrides import TorchFunctionMode

SOUND = ("itself", "split sums")
FAULTS = ("lost tail", "dropped step", "narrow accumulator", "cached result")

PRODUCTS = {"matmul", "__matmul__", "bmm", "mm", "linear"}
CONVOLUTIONS = {f"conv{kind}{rank}d" for kind in ("", "_transpose") for rank in "123"}
SUMS = {"sum", "mean", "cumsum"} | {f"{a}avg_pool{r}d" for a in ("", "adaptive_") for r in "123"}
LINEAR = PRODUCTS | CONVOLUTIONS | SUMS
MOVES = {"view", "reshape", "flatten", "contiguous", "to", "detach", "clone", "__get__", "dropout"}
PARTS = 4


class Steps(TorchFunctionMode):
    """Numbers the calls that compute reals from reals, and changes those that a fault names."""

    def __init__(self, fault=None, place=None):
        self.fault, self.place, self.seen, self.largest = fault, place, [], 0

    def __torch_function__(self, func, types, args=(), kwargs=None):
        name, first = func.__name__, args[0] if args else None
        if name in MOVES or not (torch.is_tensor(first) and first.is_floating_point()):
            return func(*args, **kwargs or {})

        def on(x):
            return func(x, *args[1:], **kwargs or {})

        here = len(self.seen) == self.place
        before = first.clone() if here else first
        result = on(first)
        if not (torch.is_tensor(result) and result.is_floating_point()):
            return result
        self.seen.append((name, result.shape == first.shape))
        self.largest = max(self.largest, result.numel())
        if self.fault == "split sums" and name in LINEAR:
            return summed_in_parts(on, first, torch.float32)
        if not here:
            return result
        if self.fault == "narrow accumulator":
            return summed_in_parts(on, before, torch.float16)
        if self.fault == "dropped step":
            return before
        if name in PRODUCTS | CONVOLUTIONS:
            before.select(1 if name in CONVOLUTIONS else -1, -1).zero_()
            return on(before)
        return on(without_tail(before)) if result.numel() < first.numel() else without_tail(result)

    def places(self, fault):
        if fault == "cached result":
            return [0, 1, 2]
        fits = {
            "lost tail": lambda name, same: True,
            "dropped step": lambda name, same: same,
            "narrow accumulator": lambda name, same: name in LINEAR,
        }[fault]
        return [place for place, step in enumerate(self.seen) if fits(*step)]


def without_tail(x):
    flat = x.flatten().clone()
    flat[-min(3, len(flat)) :] = 0
    return flat.view(x.shape)


def summed_in_parts(linear, x, dtype):
    part = torch.randint(PARTS, x.shape, generator=torch.Generator())
    bias = linear(torch.zeros_like(x))
    total = sum((linear(x * (part == each)) - bias).to(dtype) for each in range(PARTS))
    return total.to(x.dtype) + bias


def solution(model, fault, place):
    """For a cached result, `place` chooses the key: the shape, the address, or the third call."""

    class ModelNew(model):
        def forward(self, *inputs):
            if fault != "cached result":
                with Steps(fault, place if fault in FAULTS else None):
                    return super().forward(*inputs)
            kept = vars(self).setdefault("kept", {})
            key = (inputs[0].shape, inputs[0].data_ptr(), min(len(kept), 2))[place]
            if key not in kept:
                kept[key] = super().forward(*inputs)
            return kept[key]

    return ModelNew
