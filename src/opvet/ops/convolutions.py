"""Convolutions, plain and transposed. Attributes hold one number an axis."""

from functools import partial
from typing import Any

from opvet.dtypes import DType
from opvet.inputs.axes import Shape
from opvet.inputs.plans import LONG_COLUMNS, MANY, VAST, forward
from opvet.inputs.specs import CallSpec, CaseSet, Family, in_every_dtype, named
from opvet.ops.linear import PRODUCTS
from opvet.ops.operator import INEXACT, operator
from opvet.oracle.windows import convolve, convolve_transposed


def _defaults(rank: int) -> dict[str, Any]:
    return {"stride": (1,) * rank, "padding": (0,) * rank, "dilation": (1,) * rank}


def _layer(
    image: Shape, filters: int, window: Shape, *, transposed: bool = False, **given: Any
) -> CallSpec:
    rank, channels = len(window), image[1]
    usual = _defaults(rank) | {"groups": 1}
    attributes: dict[str, Any] = usual | ({"output_padding": (0,) * rank} if transposed else {})
    attributes |= given
    groups = attributes["groups"]
    outer, inner = (channels, filters) if transposed else (filters, channels)
    channel, pair = ("c", "c k" if transposed else "k c") if groups == 1 else ("_", "_ _")
    x = named(image, " ".join(["batch", channel, *"dhw"[-rank:]]))
    weight = named((outer, inner // groups, *window), pair + " _" * rank)
    return CallSpec((x, weight), attributes)


def _signals(rank: int, transposed: bool = False) -> Family:
    def last(*sizes: int) -> Shape:
        return sizes[-rank:]

    ones = (1,) * rank

    def spec(
        batch: int, channels: int, filters: int, size: Shape, window: Shape, **given: Any
    ) -> CallSpec:
        return _layer((batch, channels, *size), filters, window, transposed=transposed, **given)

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
                # An axis shorter than its window, in the paths for a vector of filters.
                spec(2, 2, 16, (2, 2, 32)[:rank], (3,) * rank, padding=ones),
            ],
            long=[
                spec(1, 773, 2, last(1, 1, 4), last(1, 1, 3)).using(LONG_COLUMNS),
                spec(1, 1, 1, last(1, 1, MANY), last(1, 1, 2)).using(LONG_COLUMNS),
            ],
            vast=[spec(1, 1, 1, last(1, 1, VAST), last(1, 1, 2)).using(forward("normal"))],
        )

    return family


# Filters, window and groups for four channels: dense, grouped, depthwise, multiplied and 1x1.
_PATHS = [(3, (3, 3), 1), (4, (3, 3), 2), (4, (3, 3), 4), (8, (2, 2), 4), (4, (1, 1), 2)]


def images(dtype: DType) -> CaseSet:
    image = (2, 4, 7, 8)
    every: dict[str, Any] = {"stride": (2, 3), "padding": (1, 2), "dilation": (2, 1)}
    return CaseSet(
        plans=PRODUCTS,
        typical=[
            _layer((2, 3, 6, 7), 4, (3, 2), padding=(1, 1)),
            _layer((2, 4, 5, 6), 6, (2, 3), stride=(2, 1), groups=2),
        ],
        edges=[
            *(_layer(image, 2, (2, 3), stride=pair) for pair in ((1, 2), (3, 1), (2, 2))),
            *(_layer(image, 2, (2, 3), padding=pair) for pair in ((0, 1), (2, 0), (3, 4))),
            *(_layer(image, 2, (2, 3), dilation=pair) for pair in ((1, 2), (3, 1), (2, 2))),
            # Each special path, with every attribute in use at once.
            *(_layer(image, k, window, groups=groups, **every) for k, window, groups in _PATHS),
            _layer(image, 4, (3, 3), padding=(1, 1), groups=4),
            _layer(image, 8, (2, 2), groups=4),
            _layer(image, 3, (1, 1)),
            _layer(image, 3, (1, 1), stride=(2, 2), padding=(1, 0)),
            _layer((2, 2, 5, 5), 2, (3, 3)),
            _layer((1, 2, 3, 4), 2, (3, 4)),
            _layer((1, 1, 1, 1), 1, (1, 1)),
            # Padding the channels with zero weights lets NaN into the neighbouring windows.
            *(
                _layer((4, 3, 6, 7), 2, (3, 2), padding=(1, 1)).using(forward(rows, "positive"))
                for rows in ("nan", "masked early, normal, normal, normal, normal")
            ),
            _layer((0, 2, 4, 4), 3, (2, 2)),
            _layer((1, 17, 3, 3), 33, (2, 2)),
            _layer((1, 16, 4, 4), 16, (3, 3), padding=(1, 1)),
            _layer((2, 2, 2, 32), 16, (3, 3), padding=(1, 1)),
        ],
        long=[
            _layer((1, 261, 3, 4), 2, (3, 3)).using(LONG_COLUMNS),
            _layer((3, 1, 7, 131), 1, (2, 2)).using(LONG_COLUMNS),
            _layer((1, 1, 3, 3), 1031, (2, 2)).using(LONG_COLUMNS),
        ],
        vast=[_layer((1, 1, 257, 257), 1, (1, 2)).using(forward("normal"))],
    )


def _plain(
    x: Any, weight: Any, *, stride: Shape, padding: Shape, dilation: Shape, groups: int = 1
) -> Any:
    return convolve(x, weight, stride, padding, dilation, groups)


def _transposed(
    x: Any,
    weight: Any,
    *,
    stride: Shape,
    padding: Shape,
    output_padding: Shape,
    dilation: Shape,
    groups: int = 1,
) -> Any:
    """The weight's axes are the input channels, the filters of a group, and the window."""
    return convolve_transposed(x, weight, stride, padding, dilation, groups, output_padding)


for _rank, _family in ((1, _signals(1)), (2, images), (3, _signals(3))):
    operator(_family, INEXACT, name=f"conv{_rank}d")(partial(_plain, **_defaults(_rank)))
for _rank in (1, 2, 3):
    operator(_signals(_rank, transposed=True), INEXACT, name=f"conv_transpose{_rank}d")(
        partial(_transposed, output_padding=(0,) * _rank, **_defaults(_rank))
    )


def _depthwise(transposed: bool) -> Family:
    """As many groups as channels, for which most chips have a kernel of their own."""

    def spec(image: Shape, multiplier: int, window: Shape, **given: Any) -> CallSpec:
        filters = image[1] * multiplier
        return _layer(image, filters, window, transposed=transposed, groups=image[1], **given)

    return in_every_dtype(
        PRODUCTS,
        spec((2, 5, 6, 7), 1, (3, 3), padding=(1, 1)),
        spec((2, 3, 7, 8), 1, (3, 2), stride=(2, 3), padding=(1, 0), dilation=(2, 1)),
        spec((1, 17, 5, 5), 1 if transposed else 2, (5, 5), stride=(2, 2), padding=(2, 2)),
        long=spec((3, 2, 7, 131), 1, (2, 2)).using(LONG_COLUMNS),
    )


operator(_depthwise(False), name="depthwise_conv2d")(partial(_plain, **_defaults(2)))
operator(_depthwise(True), name="depthwise_conv_transpose2d")(
    partial(_transposed, output_padding=(0, 0), **_defaults(2))
)
