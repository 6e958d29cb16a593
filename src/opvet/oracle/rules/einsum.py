"""Einstein summation, as a chain of matrix products."""

import math

import numpy as np

from opvet.oracle.core.ball import Ball
from opvet.oracle.rules.movement import broadcast, move, reshape, transpose
from opvet.oracle.rules.sums import matmul, total

# Labels for the axes that "..." stands for. NumPy allows only letters, so these are free.
_SPARE = "0123456789"


def einsum(subscripts: str, *operands: Ball) -> Ball:
    # NumPy itself checks the subscripts against the shapes.
    np.einsum_path(subscripts, *(operand.value for operand in operands), optimize=False)
    inputs, arrow, output = subscripts.replace(" ", "").partition("->")
    terms = inputs.split(",")
    if not arrow:
        letters = sorted(label for label in inputs if label.isalpha() and inputs.count(label) == 1)
        output = "..." + "".join(letters)
    hidden = [
        x.ndim - len(term.replace("...", "")) for term, x in zip(terms, operands, strict=True)
    ]
    dots = _SPARE[: max(hidden)]
    terms = [
        term.replace("...", dots[len(dots) - n :]) for term, n in zip(terms, hidden, strict=True)
    ]
    output = output.replace("...", dots)

    x, labels = _without_repeats(operands[0], terms[0])
    for index in range(1, len(operands)):
        needed = output + "".join(terms[index + 1 :])
        x, labels = _pair(x, labels, *_without_repeats(operands[index], terms[index]), needed)
    x, labels = _keep(x, labels, output)
    return _arrange(x, labels, output)


def _without_repeats(x: Ball, labels: str) -> tuple[Ball, str]:
    unique = "".join(dict.fromkeys(labels))
    if unique == labels:
        return x, labels
    axes, kept = [unique.index(label) for label in labels], list(range(len(unique)))
    return move(lambda values: np.einsum(values, axes, kept), x), unique


def _keep(x: Ball, labels: str, needed: str) -> tuple[Ball, str]:
    """Sum over the axes that nothing else needs."""
    axes = tuple(axis for axis, label in enumerate(labels) if label not in needed)
    if not axes:
        return x, labels
    shape = [size for size, label in zip(x.shape, labels, strict=True) if label in needed]
    return reshape(total(x, axes), shape), "".join(label for label in labels if label in needed)


def _arrange(x: Ball, labels: str, order: str) -> Ball:
    return transpose(x, [labels.index(label) for label in order])


def _pair(x: Ball, left: str, y: Ball, right: str, needed: str) -> tuple[Ball, str]:
    x, left = _keep(x, left, right + needed)
    y, right = _keep(y, right, left + needed)
    sizes = dict(zip(left, x.shape, strict=True))
    sizes |= {a: n for a, n in zip(right, y.shape, strict=True) if sizes.get(a, 1) == 1}
    batch = "".join(label for label in left if label in right and label in needed)
    inner = "".join(label for label in left if label in right and label not in needed)
    rows = "".join(label for label in left if label not in right)
    columns = "".join(label for label in right if label not in left)

    def matrices(operand: Ball, labels: str, *groups: str) -> Ball:
        operand = broadcast(operand, [sizes[label] for label in labels])
        shape = [math.prod(sizes[label] for label in group) for group in groups]
        return reshape(_arrange(operand, labels, "".join(groups)), shape)

    out = matmul(matrices(x, left, batch, rows, inner), matrices(y, right, batch, inner, columns))
    labels = batch + rows + columns
    return reshape(out, [sizes[label] for label in labels]), labels
