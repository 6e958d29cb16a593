"""Loss functions. Each has a `reduction`: "mean", "sum" or "none"."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from opvet.dtypes import INT64, DType
from opvet.inputs.axes import Shape
from opvet.inputs.plans import LONG, LONG_COLUMNS, MANY, NON_FINITE_UPSTREAM, VAST, each, forward
from opvet.inputs.specs import CallSpec, CaseSet, Family, TensorSpec, ValuePlan, aligned
from opvet.ops.operator import operator
from opvet.oracle import stop_gradient
from opvet.oracle.composites import huber
from opvet.oracle.conventions import special, unspecified

_REDUCTIONS = ("mean", "sum", "none")
_IGNORED = -100
_PROBABILITY = {"low": 0, "high": 1}


def _reduced(losses: Any, reduction: str, count: Any = None) -> Any:
    if reduction == "none":
        return losses
    total = np.sum(losses)
    return total if reduction == "sum" else total / (losses.size if count is None else count)


def _pairs(
    plans: Sequence[ValuePlan],
    prediction: Mapping[str, Any] = {},
    target: Mapping[str, Any] = {},
    **choices: Sequence[float],
) -> Family:
    """For a prediction and a target of one shape. An attribute's first choice is the usual one."""

    def spec(shape: Shape, reduction: str, **given: float) -> CallSpec:
        usual = {name: values[0] for name, values in choices.items()}
        tensor = aligned(shape).tensors[0]
        tensors = replace(tensor, **prediction), replace(tensor, **target)
        return CallSpec(tensors, {**usual, **given, "reduction": reduction})

    def family(dtype: DType) -> CaseSet:
        shapes = [(), (0,), (7,), (3, 1, 4), (2, 64)]
        return CaseSet(
            plans=[*plans, NON_FINITE_UPSTREAM],
            typical=[spec((10, 37), "none"), spec((3, 4, 5), "mean")],
            edges=[
                *(spec(shape, reduction) for shape in shapes for reduction in _REDUCTIONS),
                *(
                    spec((3, 19), "none", **{name: value}).using(ValuePlan("normal, sweep, small"))
                    for name, values in choices.items()
                    for value in values[1:]
                ),
            ],
            long=[
                spec((LONG,), r).using(ValuePlan("negative", "positive")) for r in ("mean", "sum")
            ],
            vast=[spec((VAST,), "mean").using(ValuePlan("sweep", "positive"))],
        )

    return family


_DISTANCES = [
    *each("normal", "offset, small, huge, varied, tied"),
    forward("spoiled", "normal"),
    forward("normal", "spoiled"),
]


@operator(_pairs(_DISTANCES))
def mse_loss(x: Any, target: Any, *, reduction: str = "mean") -> Any:
    error = x - target
    return _reduced(error * error, reduction)


@operator(_pairs(_DISTANCES))
def l1_loss(x: Any, target: Any, *, reduction: str = "mean") -> Any:
    return _reduced(np.abs(x - target), reduction)


@operator(_pairs(_DISTANCES, delta=(1.0, 0.25, 3.0)))
def huber_loss(x: Any, target: Any, *, delta: float = 1.0, reduction: str = "mean") -> Any:
    return _reduced(huber(x - target, delta), reduction)


# Frameworks clamp the logarithms, each in its own way, so predictions stay clear of 0 and 1.
@operator(
    _pairs(each("normal", "small, tied, near one"), {"low": 1e-4, "high": 0.9999}, _PROBABILITY)
)
def binary_cross_entropy(x: Any, target: Any, *, reduction: str = "mean") -> Any:
    return _reduced(-(target * np.log(x) + (1 - target) * np.log1p(-x)), reduction)


_LOGITS = [
    ValuePlan("normal"),
    *(ValuePlan("sweep, large, large positive, small, huge", t) for t in ("normal", "tied")),
    forward("nan", "normal"),
]


@operator(_pairs(_LOGITS, target=_PROBABILITY))
def binary_cross_entropy_with_logits(x: Any, target: Any, *, reduction: str = "mean") -> Any:
    # Kernels use the two logarithms, or their difference, which is x. This form errs as either.
    log_yes, log_no = special("log_expit", x), special("log_expit", -x)
    odds = log_yes - log_no
    return _reduced(odds - target * odds - log_yes, reduction)


_LOGARITHMS = [
    *each("negative", "sweep, small, large", others="normal"),
    ValuePlan("negative", "tied"),
]


@operator(_pairs(_LOGARITHMS, target={**_PROBABILITY, "gradient": False}))
def kl_div(x: Any, target: Any, *, reduction: str = "mean") -> Any:
    """From the probabilities `target` to the log-probabilities x. The mean is over all elements."""
    # Where the target is 0 the term may be dropped, and a NaN in its upstream gradient with it.
    x = np.where(target == 0, stop_gradient(x), x)
    return _reduced(target * np.log(np.where(target == 0, 1, target)) - target * x, reduction)


def _classes(weighted: bool) -> Family:
    def spec(
        shape: Shape, reduction: str, ignored: int = _IGNORED, smoothing: float = 0.0
    ) -> CallSpec:
        x = aligned(shape, along=1).tensors[0]
        classes = x.axes[1]
        assert classes
        others = shape[:1] + shape[2:], x.axes[:1] + x.axes[2:]
        target = TensorSpec(*others, dtype=INT64, index=classes.name, extras=(ignored,))
        attributes = {"ignore_index": ignored, "reduction": reduction}
        if weighted:
            weight = TensorSpec(shape[1:2], (classes,), low=0.125, high=4, gradient=False)
            return CallSpec((x, target, weight), attributes)
        return CallSpec((x, target), {**attributes, "label_smoothing": smoothing})

    def family(dtype: DType) -> CaseSet:
        hard = "negative, large, large positive, large negative, small, offset, tied, sweep"
        shapes = [(1, 5), (5, 1), (0, 3), (9, 64), (3, 3, 3), (2, 3, 4, 2)]
        smoothed = [spec((9, 7), r, smoothing=0.2) for r in _REDUCTIONS if not weighted]
        return CaseSet(
            plans=[
                *each("normal", hard, others="normal"),
                ValuePlan("normal", "tied"),
                forward("spoiled rows", "normal"),
                forward("masked", "normal"),
                NON_FINITE_UPSTREAM,
            ],
            typical=[spec((25, 37), "none"), spec((3, 5, 2, 3), "mean", smoothing=0.1)],
            edges=[
                *(spec(shape, reduction) for shape in shapes for reduction in _REDUCTIONS),
                *(spec((9, 4), "mean", ignored) for ignored in (0, 3, -1, 255)),
                *(edge.using(ValuePlan("normal")) for edge in smoothed),
                # The mean fits in float16, and the sum does not.
                *(
                    spec(s, "mean").using(ValuePlan("large positive"))
                    for s in ((300, 3), (9, 3, 35))
                ),
            ],
            long=[
                spec((4, LONG), "none").using(ValuePlan("positive, spiked")),
                spec((4, LONG), "sum", smoothing=0.1).using(LONG_COLUMNS),
                spec((2 * MANY, 2), "mean").using(LONG_COLUMNS),
            ],
            vast=[spec((2, VAST), "none").using(ValuePlan("spiked"))],
        )

    return family


def _counted(x: Any, target: Any, ignore_index: int, reduction: str) -> tuple[Any, Any, Any]:
    """Give x, a valid class for each target, and which targets count."""
    counted = np.asarray(target) != ignore_index
    nothing = reduction == "mean" and not counted.any()
    return unspecified(nothing, x), np.where(counted, np.asarray(target), 0), counted


def _of_class(x: Any, classes: Any) -> Any:
    return np.take_along_axis(x, classes[:, None], 1)[:, 0]


def _over_targets(losses: Any, counted: Any, weights: Any, reduction: str) -> Any:
    out = _reduced(np.where(counted, losses, 0), reduction, np.sum(weights))
    # A mean over no targets is NaN in some frameworks and 0 in others.
    return unspecified(reduction == "mean" and not counted.any(), out)


@operator(_classes(weighted=True))
def nll_loss(
    x: Any, target: Any, weight: Any, *, ignore_index: int = _IGNORED, reduction: str = "mean"
) -> Any:
    """Classes lie along the second axis. The mean divides by the weights of what is not ignored."""
    x, classes, counted = _counted(x, target, ignore_index, reduction)
    weights = np.where(counted, np.take(weight, classes), 0)
    return _over_targets(-_of_class(x, classes) * weights, counted, weights, reduction)


@operator(_classes(weighted=False))
def cross_entropy(
    x: Any,
    target: Any,
    *,
    ignore_index: int = _IGNORED,
    label_smoothing: float = 0.0,
    reduction: str = "mean",
) -> Any:
    """Classes lie along the second axis. The mean is over the targets that are not ignored."""
    x, classes, counted = _counted(x, target, ignore_index, reduction)
    # Fused kernels subtract from the logsumexp, and others go through log_softmax. For a logit
    # of infinity, the one gives infinity and the other NaN.
    total = unspecified(np.any(np.isinf(x) & (x > 0), 1), np.logaddexp.reduce(x, 1))
    losses = total - _of_class(x, classes)
    if label_smoothing:
        # A gradient through log_softmax sums these shares, and many equal terms drift.
        count = x.shape[1]
        chosen = np.expand_dims(classes, 1) == np.arange(count).reshape(-1, *[1] * (x.ndim - 2))
        shares = np.where(chosen, 1 - label_smoothing, 0) + label_smoothing / count
        losses = np.sum(shares * (np.expand_dims(total, 1) - x), 1)
    return _over_targets(losses, counted, counted, reduction)
