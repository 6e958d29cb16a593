"""Products of matrices and of vectors, Einstein summation and the dense layer."""

import math
from typing import Any

import numpy as np

from opvet.dtypes import DType
from opvet.inputs.axes import Shape
from opvet.inputs.plans import (
    LONG,
    LONG_COLUMNS,
    LONG_ROWS,
    MANY,
    NON_FINITE_UPSTREAM,
    VAST,
    each,
    forward,
)
from opvet.inputs.specs import (
    CallSpec,
    CaseSet,
    TensorSpec,
    ValuePlan,
    aligned,
    in_every_dtype,
    named,
)
from opvet.ops.manipulation import rigid
from opvet.ops.operator import INEXACT, NUMBERS, ORDERED, operator
from opvet.oracle import stop_gradient
from opvet.oracle.composites import either

PRODUCTS = [
    *each("normal", "varied", "whole", "offset, small, huge"),
    forward("spoiled", "tied"),
    forward("tied", "spoiled"),
    NON_FINITE_UPSTREAM,
]


def _product(left: Shape, right: Shape) -> CallSpec:
    batches = aligned((*left[:-2], 1), (*right[:-2], 1)).tensors

    def tensor(shape: Shape, batch: TensorSpec, names: str, along: int) -> TensorSpec:
        core = named(shape[-2:], names if len(shape) > 1 else "k")
        return TensorSpec(shape, batch.axes[:-1] + core.axes, (along if len(shape) > 1 else -1,))

    return CallSpec((tensor(left, batches[0], "m k", -1), tensor(right, batches[1], "k n", -2)))


def matrices(dtype: DType) -> CaseSet:
    sizes = [(1, 1, 1), (4, 1, 5), (3, 2, 3), (4, 4, 4), (2, 0, 3), (0, 3, 2), (3, 2, 0)]
    sizes += [(32, 32, 32), (33, 65, 17), (131, 3, 5), (5, 3, 131)]
    others: list[tuple[Shape, Shape]] = [
        ((5,), (5,)),
        ((0,), (0,)),
        ((5,), (5, 3)),
        ((3, 5), (5,)),
        ((2, 3, 5), (5,)),
        ((5,), (2, 5, 3)),
        ((2, 3, 4), (4, 5)),
        ((3, 4), (2, 4, 5)),
        ((1, 3, 4), (2, 4, 3)),
        ((2, 1, 3, 4), (3, 4, 2)),
        ((0, 3, 4), (4, 2)),
    ]
    return CaseSet(
        plans=PRODUCTS,
        typical=[_product((9, 19), (19, 7)), _product((3, 5, 6), (3, 6, 4))],
        edges=[*(_product((m, k), (k, n)) for m, k, n in sizes), *(_product(*o) for o in others)],
        long=[
            _product((4, LONG), (LONG, 4)).using(LONG_ROWS),
            _product((MANY, 2), (2, 2)).using(LONG_COLUMNS),
            _product((2, 2), (2, MANY)).using(LONG_COLUMNS),
        ],
        vast=[
            _product((1, VAST), (VAST, 1)).using(ValuePlan("whole")),
            _product((VAST, 1, 2), (VAST, 2, 1)).using(forward("normal")),
        ],
    )


@operator(matrices, NUMBERS)
def matmul(x: Any, y: Any) -> Any:
    return x @ y


_EQUATIONS = (
    "i,i-> i,j->ij ij,j->i ij,kj->ki ij,ij->ij ij,ji-> ij,kl->il ii,ij->j iij,jk->ik ij,jk kj,ji"
    " ijk,jkl->li bhid,bhjd->bhij ...ij,...jk->...ik i...,i...->..."
)


def equations(dtype: DType) -> CaseSet:
    def spec(equation: str, **given: int) -> CallSpec:
        sizes = {"b": 2, "h": 3, "i": 3, "j": 4, "k": 5, "l": 2, "d": 4} | given
        terms = equation.partition("->")[0].replace("...", "bh").split(",")
        tensors = (named(tuple(sizes[a] for a in term), " ".join(term)) for term in terms)
        return CallSpec(tuple(tensors), {"equation": equation})

    return CaseSet(
        plans=PRODUCTS,
        typical=[spec("bij,bkj->bik", j=19), spec("ibj,jkb->kbi")],
        edges=[
            *map(spec, _EQUATIONS.split()),
            # With equal sizes, axes that are mixed up still fit.
            spec("ijk,kjl->lji", j=3, k=3, l=3),
            *(spec("ij,jk->ik", **{name: size}) for name in "ij" for size in (0, 1)),
        ],
        long=[
            spec("ij,kj->ik", i=4, j=LONG, k=2).using(LONG_ROWS),
            spec("ij,k->k", i=MANY, j=2).using(LONG_COLUMNS),
        ],
        vast=[spec("i,i->", i=VAST).using(ValuePlan("whole"))],
    )


@operator(equations, INEXACT)
def einsum(x: Any, y: Any, *, equation: str) -> Any:
    return np.einsum(equation, x, y)


def dense_layers(dtype: DType) -> CaseSet:
    def spec(shape: Shape, outputs: int) -> CallSpec:
        x = named(shape, " ".join([*"abc"[: len(shape) - 1], "k"]))
        return CallSpec((x, named((outputs, shape[-1]), "n k"), named((outputs,), "n")))

    shapes = [(5,), (1, 1), (4, 4), (0, 3), (3, 0), (2, 1, 3, 5), (33, 65)]
    return CaseSet(
        plans=PRODUCTS,
        typical=[spec((9, 19), 7), spec((3, 5, 6), 4)],
        edges=[*(spec(shape, 4) for shape in shapes), spec((3, 5), 1), spec((2, 3), 131)],
        long=[spec((4, LONG), 2).using(LONG_ROWS), spec((MANY, 2), 2).using(LONG_COLUMNS)],
        vast=[spec((VAST, 1), 1).using(forward("normal"))],
    )


@operator(dense_layers, INEXACT)
def linear(x: Any, weight: Any, bias: Any) -> Any:
    """The weight has a row for each output."""
    return x @ weight.T + bias


@operator(
    in_every_dtype(
        PRODUCTS,
        _product((3, 9, 19), (3, 19, 7)),
        _product((4, 4, 4), (4, 4, 4)),
        _product((1, 33, 65), (1, 65, 1)),
        _product((2, 3, 0), (2, 0, 2)),
        long=_product((2, 4, LONG), (2, LONG, 2)).using(LONG_ROWS),
        vast=_product((VAST, 1, 2), (VAST, 2, 1)).using(forward("normal")),
    ),
    NUMBERS,
)
def bmm(x: Any, y: Any) -> Any:
    """Both have one batch axis, which does not broadcast."""
    return x @ y


def _folded(left: Shape, columns: int) -> CallSpec:
    x = named(left, "m" + " _" * (len(left) - 1), along=tuple(range(1, len(left))))
    return CallSpec((x, named((math.prod(left[1:]), columns), "_ n", along=(0,))))


@operator(
    in_every_dtype(
        PRODUCTS,
        _folded((9, 3, 7), 13),
        _folded((4, 2, 2, 1), 4),
        long=_folded((4, LONG), 2).using(LONG_ROWS),
    )
)
def flat_matmul(x: Any, y: Any) -> Any:
    """Each row of x is all that lies behind its first axis."""
    return x.reshape(len(x), len(y)) @ y


def _accumulated(start: Shape, left: Shape, right: Shape, **factors: float) -> CallSpec:
    first = aligned(start, (left[0], right[1])).tensors[0]
    names = " ".join(n if a else "_" for n, a in zip("mn"[-len(start) :], first.axes, strict=True))
    return CallSpec((named(start, names), *_product(left, right).tensors), factors)


@operator(
    in_every_dtype(
        PRODUCTS,
        _accumulated((9, 13), (9, 19), (19, 13), alpha=1.5, beta=-2.0),
        _accumulated((4,), (4, 4), (4, 4), alpha=1.0, beta=1.0),
        _accumulated((4, 1), (4, 33), (33, 4), alpha=-3.0, beta=0.5),
        long=_accumulated((2,), (MANY, 2), (2, 2), alpha=1.0, beta=1.0).using(LONG_COLUMNS),
    ),
    INEXACT,
)
def addmm(start: Any, x: Any, y: Any, *, alpha: float = 1.0, beta: float = 1.0) -> Any:
    start = np.broadcast_to(beta * start, (len(x), y.shape[1]))
    # BLAS adds each product to the start in turn.
    terms = np.concatenate([start[:, None], alpha * x[..., None] * y], 1)
    return either(start + alpha * (x @ y), stop_gradient(terms).sum(1))


@operator(
    in_every_dtype(
        PRODUCTS,
        aligned((70, 19), (70, 19)),
        *(aligned((n,), (n,)) for n in (1, 64)),
        long=aligned((4, LONG), (4, LONG)).using(LONG_ROWS),
    ),
    INEXACT,
)
def dot(x: Any, y: Any) -> Any:
    """Of each pair of rows, with no conjugate."""
    return np.sum(x * y, -1)


def _triples(shape: Shape, axis: int) -> CallSpec:
    return rigid(aligned(shape, shape, along=axis, axis=axis), axis)


@operator(
    in_every_dtype(
        PRODUCTS,
        _triples((9, 3, 13), 1),
        *(_triples((3, 3, 3), axis) for axis in (0, -1)),
        long=_triples((MANY, 3), 1).using(ValuePlan("normal")),
    ),
    ORDERED,
)
def cross(x: Any, y: Any, *, axis: int = -1) -> Any:
    def turned(vectors: Any, places: int) -> Any:
        return np.roll(vectors, -places, axis)

    return turned(x, 1) * turned(y, 2) - turned(x, 2) * turned(y, 1)
