"""Creating tensors, converting their dtype, and moving them between the device and the host.

A new tensor takes its dtype and its device from `like`, whose values do not matter.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from opvet.dtypes import DTYPES, FLOAT8S, FLOAT16, FLOAT32, DType
from opvet.inputs.axes import Shape
from opvet.inputs.plans import LONG, VAST, forward
from opvet.inputs.specs import CallSpec, CaseSet, Family, TensorSpec, ValuePlan, aligned
from opvet.ops.manipulation import MOVED
from opvet.ops.operator import ANY, ORDERED, operator
from opvet.ops.unary import SHAPES

_SHAPES = [(9, 37), *SHAPES, (LONG,), (VAST,)]
_TO_FLOAT8 = forward("float8 ties, varied, float8 ties, special")


def creating(choices: Callable[[DType], Sequence[dict[str, Any]]]) -> Family:
    def family(dtype: DType) -> CaseSet:
        like = TensorSpec((1,), (None,), gradient=False)
        first, *others = (CallSpec((like,), attributes) for attributes in choices(dtype))
        return CaseSet(plans=[forward("normal")], typical=[first], edges=others)

    return family


def fill_values(dtype: DType) -> list[Any]:
    values: list[Any] = [True, False] if dtype.kind == "b" else [3, 0]
    if dtype.inexact:
        values += [-0.0, -2.5, float("inf"), float("nan")]
    elif dtype.kind != "b":
        limits = np.iinfo(dtype.name)
        values += [int(limits.min), int(limits.max) - 1]
    return values


def _fillings(dtype: DType) -> list[dict[str, Any]]:
    values = fill_values(dtype)
    pairs = [*((s, values[0]) for s in _SHAPES), *(((67,), value) for value in values[1:])]
    return [{"shape": shape, "fill_value": value} for shape, value in pairs]


def _ranges(dtype: DType) -> list[dict[str, Any]]:
    # The dtype holds every element exactly.
    ranges: list[tuple[float, ...]] = [(0, 100, 1), (5, 6, 1), (4, 4, 1), (2, 120, 7), (90, 3, -4)]
    if dtype.kind != "u":
        ranges.append((-60, 61, 3))
    if dtype.inexact:
        ranges.append((-4, 4, 0.125))
    if dtype.itemsize >= 4:
        ranges.append((0, VAST, 1))
    if dtype.itemsize == 8:
        ranges.append((2**40, 2**40 + 70, 1))
    return [dict(zip(("start", "stop", "step"), each, strict=True)) for each in ranges]


def _matrices(dtype: DType) -> list[dict[str, Any]]:
    sizes = [(9, 9), (1, 1), (0, 3), (3, 70), (70, 3), (257, 257)]
    return [{"n_rows": rows, "n_cols": columns} for rows, columns in sizes]


def holding(like: Any, values: Any) -> Any:
    return np.full_like(like, values, shape=values.shape)


@operator(creating(_fillings), ANY, signed_zeros=True, differentiable=False)
def full(like: Any, *, shape: Shape, fill_value: Any) -> Any:
    return np.full_like(like, fill_value, shape=shape)


@operator(creating(lambda _: [{"shape": s} for s in _SHAPES]), ANY, differentiable=False)
def zeros(like: Any, *, shape: Shape) -> Any:
    return np.zeros_like(like, shape=shape)


@operator(creating(_ranges), ORDERED, differentiable=False)
def arange(like: Any, *, start: float, stop: float, step: float) -> Any:
    return holding(like, np.arange(start, stop, step))


@operator(creating(_matrices), ANY, differentiable=False)
def eye(like: Any, *, n_rows: int, n_cols: int) -> Any:
    return holding(like, np.eye(n_rows, n_cols, dtype=int))


def conversions(dtype: DType) -> CaseSet:
    # Dropping an imaginary part is an error in the Array API.
    targets = [target for target in DTYPES.values() if dtype.kind != "c" or target.kind == "c"]
    usual = targets[-1] if dtype.kind == "c" else FLOAT16 if dtype is FLOAT32 else FLOAT32
    assorted = ValuePlan("varied" if dtype.kind == "c" else "normal, large, wide, special, halfway")
    return CaseSet(
        plans=MOVED,
        typical=[aligned((9, 37), dtype=usual)],
        edges=[
            *(aligned((10, 37), dtype=target).using(assorted) for target in targets),
            *(aligned(shape, dtype=usual) for shape in SHAPES),
            *(aligned((20, 37), dtype=t).using(_TO_FLOAT8) for t in FLOAT8S if dtype.kind != "c"),
        ],
        long=[aligned((LONG,), dtype=usual).using(ValuePlan("normal"))],
        vast=[aligned((VAST,), dtype=usual).using(ValuePlan("normal"))],
    )


@operator(conversions, ANY, signed_zeros=True)
def cast(x: Any, *, dtype: Any) -> Any:
    return x.astype(dtype)


# A kernel's tensors are on the cell's device, so each of these is a round trip through the host.
# They differ in which of its two copies converts.
operator(conversions, ANY, name="to_device", signed_zeros=True)(cast)
operator(conversions, ANY, name="to_host", signed_zeros=True)(cast)
