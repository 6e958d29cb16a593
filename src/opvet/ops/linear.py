"""Matrix products, Einstein summation and the dense layer."""

from typing import Any

import numpy as np

from opvet.dtypes import DType
from opvet.inputs.recipes import (
    LONG,
    LONG_COLUMNS,
    LONG_ROWS,
    MANY,
    SPOILED_UPSTREAM,
    VAST,
    each,
    forward,
)
from opvet.inputs.specs import Form, Recipe, Samples, Shape, Slot, aligned, named
from opvet.ops.operator import INEXACT, NUMBERS, operator

PRODUCTS = [
    *each("normal", "varied", "whole", "offset, small, huge"),
    forward("spoiled", "tied"),
    forward("tied", "spoiled"),
    SPOILED_UPSTREAM,
]


def _product(left: Shape, right: Shape) -> Form:
    batches = aligned((*left[:-2], 1), (*right[:-2], 1)).slots

    def slot(shape: Shape, batch: Slot, names: str, along: int) -> Slot:
        core = named(shape[-2:], names if len(shape) > 1 else "k")
        return Slot(shape, batch.axes[:-1] + core.axes, (along if len(shape) > 1 else -1,))

    return Form((slot(left, batches[0], "m k", -1), slot(right, batches[1], "k n", -2)))


def matrices(dtype: DType) -> Samples:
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
    return Samples(
        recipes=PRODUCTS,
        typical=[_product((9, 19), (19, 7)), _product((3, 5, 6), (3, 6, 4))],
        edges=[*(_product((m, k), (k, n)) for m, k, n in sizes), *(_product(*o) for o in others)],
        long=[
            _product((4, LONG), (LONG, 4)).using(LONG_ROWS),
            _product((MANY, 2), (2, 2)).using(LONG_COLUMNS),
            _product((2, 2), (2, MANY)).using(LONG_COLUMNS),
        ],
        vast=[
            _product((1, VAST), (VAST, 1)).using(Recipe("whole")),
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


def equations(dtype: DType) -> Samples:
    def form(equation: str, **given: int) -> Form:
        sizes = {"b": 2, "h": 3, "i": 3, "j": 4, "k": 5, "l": 2, "d": 4} | given
        terms = equation.partition("->")[0].replace("...", "bh").split(",")
        slots = (named(tuple(sizes[a] for a in term), " ".join(term)) for term in terms)
        return Form(tuple(slots), {"equation": equation})

    return Samples(
        recipes=PRODUCTS,
        typical=[form("bij,bkj->bik", j=19), form("ibj,jkb->kbi")],
        edges=[
            *map(form, _EQUATIONS.split()),
            # With equal sizes, axes that are mixed up still fit.
            form("ijk,kjl->lji", j=3, k=3, l=3),
            *(form("ij,jk->ik", **{name: size}) for name in "ij" for size in (0, 1)),
        ],
        long=[
            form("ij,kj->ik", i=4, j=LONG, k=2).using(LONG_ROWS),
            form("ij,k->k", i=MANY, j=2).using(LONG_COLUMNS),
        ],
        vast=[form("i,i->", i=VAST).using(Recipe("whole"))],
    )


@operator(equations, INEXACT)
def einsum(x: Any, y: Any, *, equation: str) -> Any:
    return np.einsum(equation, x, y)


def dense_layers(dtype: DType) -> Samples:
    def form(shape: Shape, outputs: int) -> Form:
        x = named(shape, " ".join([*"abc"[: len(shape) - 1], "k"]))
        return Form((x, named((outputs, shape[-1]), "n k"), named((outputs,), "n")))

    shapes = [(5,), (1, 1), (4, 4), (0, 3), (3, 0), (2, 1, 3, 5), (33, 65)]
    return Samples(
        recipes=PRODUCTS,
        typical=[form((9, 19), 7), form((3, 5, 6), 4)],
        edges=[*(form(shape, 4) for shape in shapes), form((3, 5), 1), form((2, 3), 131)],
        long=[form((4, LONG), 2).using(LONG_ROWS), form((MANY, 2), 2).using(LONG_COLUMNS)],
        vast=[form((VAST, 1), 1).using(forward("normal"))],
    )


@operator(dense_layers, INEXACT)
def linear(x: Any, weight: Any, bias: Any) -> Any:
    """The weight has a row for each output."""
    return x @ weight.T + bias
