"""Convolutions, plain and transposed. Attributes hold one number an axis."""

from collections.abc import Callable
from typing import Any

from opvet.dtypes import DType
from opvet.inputs.plans import (
    LONG_COLUMNS,
    MANY,
    VAST,
    forward,
)
from opvet.inputs.specs import CallSpec, CaseSet, Family, Shape, named
from opvet.ops.linear import PRODUCTS
from opvet.ops.operator import INEXACT, operator
from opvet.oracle.windows import convolve, convolve_transposed

Pair = tuple[int, int]


def _signals(rank: int, transposed: bool = False) -> Family:
    def last(*sizes: int) -> Shape:
        return sizes[-rank:]

    ones, zeros = (1,) * rank, (0,) * rank

    def spec(
        batch: int, channels: int, filters: int, size: Shape, window: Shape, **given: Any
    ) -> CallSpec:
        usual = {"stride": ones, "padding": zeros, "dilation": ones, "groups": 1}
        attributes: dict[str, Any] = usual | ({"output_padding": zeros} if transposed else {})
        attributes |= given
        groups = attributes["groups"]
        outer, inner = (channels, filters) if transposed else (filters, channels)
        channel, pair = ("c", "c k" if transposed else "k c") if groups == 1 else ("_", "_ _")
        image = named((batch, channels, *size), " ".join(["batch", channel, *"dhw"[-rank:]]))
        weight = named((outer, inner // groups, *window), pair + " _" * rank)
        return CallSpec((image, weight), attributes)

    def family(dtype: DType) -> CaseSet:
        # The axes differ in every attribute, so that none can stand in for another.
        size, window = last(4, 5, 7), last(2, 2, 3)
        every = {"stride": last(1, 3, 2), "padding": last(0, 1, 2), "dilation": last(2, 1, 3)}
        every |= {"output_padding": last(0, 2, 1)} if transposed else {}
        # Filters and groups for four channels: dense, grouped, depthwise and multiplied.
        paths = [(3, 1), (6, 2), (4, 4), (8, 4)]
        alone = [{name: every[name]} for name in ("stride", "padding", "dilation")]
        if transposed:
            alone.append({"stride": (2,) * rank, "output_padding": last(1, 0, 1)})
        # Lanes beyond an odd number of channels must not carry NaN to other windows.
        odd = spec(8, 3, 1, last(1, 1, 4), last(1, 1, 3), padding=last(0, 0, 1))
        return CaseSet(
            plans=PRODUCTS,
            typical=[
                spec(2, 3, 4, last(3, 4, 6 if rank > 1 else 19), window, padding=ones),
                spec(2, 4, 6, last(3, 3, 5), last(1, 2, 2), stride=last(2, 1, 2), groups=2),
            ],
            edges=[
                *(spec(1, 2, 2, size, window, **given) for given in alone),
                *(spec(2, 4, k, size, window, groups=groups, **every) for k, groups in paths),
                spec(2, 4, 4, last(3, 3, 4), (3,) * rank, padding=ones, groups=4),
                spec(2, 4, 3, last(2, 3, 4), ones),
                spec(1, 2, 3, size, ones, stride=(2,) * rank, padding=last(1, 0, 1)),
                spec(1, 2, 2, window, window),
                spec(1, 1, 1, ones, ones),
                *[odd.using(forward("normal, normal, spoiled rows", "nonzero"))]
                * (dtype.kind == "f"),
                spec(0, 2, 3, size, window),
                spec(1, 17, 33, last(1, 2, 3), last(1, 1, 2)),
                spec(1, 16, 16, last(2, 2, 4), last(1, 1, 3), padding=last(0, 0, 1)),
            ],
            long=[
                spec(1, 773, 2, last(1, 1, 4), last(1, 1, 3)).using(LONG_COLUMNS),
                spec(1, 1, 1, last(1, 1, MANY), last(1, 1, 2)).using(LONG_COLUMNS),
            ],
            vast=[spec(1, 1, 1, last(1, 1, VAST), last(1, 1, 2)).using(forward("normal"))],
        )

    return family


def convolution(
    image: Shape,
    filters: int,
    window: Pair,
    stride: Pair = (1, 1),
    padding: Pair = (0, 0),
    dilation: Pair = (1, 1),
    groups: int = 1,
) -> CallSpec:
    channel, filter_ = ("c", "k") if groups == 1 else ("_", "_")
    weight = (filters, image[1] // groups, *window)
    return CallSpec(
        (named(image, f"batch {channel} h w"), named(weight, f"{filter_} {channel} _ _")),
        {"stride": stride, "padding": padding, "dilation": dilation, "groups": groups},
    )


# Filters, window and groups for four channels: dense, grouped, depthwise, multiplied and 1x1.
_PATHS = [(3, (3, 3), 1), (4, (3, 3), 2), (4, (3, 3), 4), (8, (2, 2), 4), (4, (1, 1), 2)]


def images(dtype: DType) -> CaseSet:
    image = (2, 4, 7, 8)
    return CaseSet(
        plans=PRODUCTS,
        typical=[
            convolution((2, 3, 6, 7), 4, (3, 2), padding=(1, 1)),
            convolution((2, 4, 5, 6), 6, (2, 3), stride=(2, 1), groups=2),
        ],
        edges=[
            *(convolution(image, 2, (2, 3), stride=pair) for pair in ((1, 2), (3, 1), (2, 2))),
            *(convolution(image, 2, (2, 3), padding=pair) for pair in ((0, 1), (2, 0), (3, 4))),
            *(convolution(image, 2, (2, 3), dilation=pair) for pair in ((1, 2), (3, 1), (2, 2))),
            # Each special path, with every attribute in use at once.
            *(
                convolution(image, filters, window, (2, 3), (1, 2), (2, 1), groups)
                for filters, window, groups in _PATHS
            ),
            convolution(image, 4, (3, 3), padding=(1, 1), groups=4),
            convolution(image, 8, (2, 2), groups=4),
            convolution(image, 3, (1, 1)),
            convolution(image, 3, (1, 1), stride=(2, 2), padding=(1, 0)),
            convolution((2, 2, 5, 5), 2, (3, 3)),
            convolution((1, 2, 3, 4), 2, (3, 4)),
            convolution((1, 1, 1, 1), 1, (1, 1)),
            # Padding the channels with zero weights lets NaN into the neighbouring windows.
            *(
                convolution((4, 3, 6, 7), 2, (3, 2), padding=(1, 1)).using(
                    forward(rows, "positive")
                )
                for rows in ("nan", "masked early, normal, normal, normal, normal")
            ),
            convolution((0, 2, 4, 4), 3, (2, 2)),
            convolution((1, 17, 3, 3), 33, (2, 2)),
            convolution((1, 16, 4, 4), 16, (3, 3), padding=(1, 1)),
        ],
        long=[
            convolution((1, 261, 3, 4), 2, (3, 3)).using(LONG_COLUMNS),
            convolution((3, 1, 7, 131), 1, (2, 2)).using(LONG_COLUMNS),
            convolution((1, 1, 3, 3), 1031, (2, 2)).using(LONG_COLUMNS),
        ],
        vast=[convolution((1, 1, 257, 257), 1, (1, 2)).using(forward("normal"))],
    )


def _plain(rank: int) -> Callable[..., Any]:
    ones, zeros = (1,) * rank, (0,) * rank

    def reference(
        x: Any,
        weight: Any,
        *,
        stride: Shape = ones,
        padding: Shape = zeros,
        dilation: Shape = ones,
        groups: int = 1,
    ) -> Any:
        return convolve(x, weight, stride, padding, dilation, groups)

    return reference


def _transposed(rank: int) -> Callable[..., Any]:
    ones, zeros = (1,) * rank, (0,) * rank

    def reference(
        x: Any,
        weight: Any,
        *,
        stride: Shape = ones,
        padding: Shape = zeros,
        output_padding: Shape = zeros,
        dilation: Shape = ones,
        groups: int = 1,
    ) -> Any:
        """The weight's axes are the input channels, the filters of a group, and the window."""
        return convolve_transposed(x, weight, stride, padding, dilation, groups, output_padding)

    return reference


for _rank, _family in ((1, _signals(1)), (2, images), (3, _signals(3))):
    operator(_family, INEXACT, name=f"conv{_rank}d")(_plain(_rank))
for _rank in (1, 2):
    operator(_signals(_rank, transposed=True), INEXACT, name=f"conv_transpose{_rank}d")(
        _transposed(_rank)
    )
