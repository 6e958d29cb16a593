"""Sampling images at given points, and moving their pixels between space and channels."""

from typing import Any

import numpy as np

from opvet.inputs.axes import Shape
from opvet.inputs.plans import LONG, MANY, each, forward
from opvet.inputs.specs import CallSpec, in_every_dtype, named
from opvet.inputs.structures import Rows
from opvet.ops.manipulation import moves
from opvet.ops.operator import operator
from opvet.ops.resampling import planes, triangle
from opvet.oracle.windows import windows

_SAMPLED = each("normal", "varied, offset, huge, small", others="normal")


def _sampling(
    image: Shape, points: Shape, mode: str, padding: str, align_corners: bool
) -> CallSpec:
    grid = named((image[0], *points, 2), "batch h w _", along=(1, 2, 3), low=-1.7, high=1.7)
    attributes = {"mode": mode, "padding_mode": padding, "align_corners": align_corners}
    return CallSpec((planes(image), grid), attributes)


@operator(
    in_every_dtype(
        _SAMPLED,
        _sampling((2, 4, 3, 5), (5, 7), "bilinear", "zeros", False),
        _sampling((2, 2, 4, 3), (4, 6), "bilinear", "border", True),
        _sampling((1, 2, 3, 4), (6, 7), "bilinear", "reflection", False),
        _sampling((1, 2, 4, 3), (6, 7), "nearest", "reflection", True),
        _sampling((2, 1, 3, 5), (5, 5), "nearest", "zeros", False),
        # Points just on the corners and the edges, where the gradient jumps.
        _sampling((1, 2, 3, 3), (4, 5), "bilinear", "zeros", True).using(forward("normal", "tied")),
        long=_sampling((1, 1, 2, 3), (1, MANY), "bilinear", "border", False),
    )
)
def grid_sample(
    x: Any,
    grid: Any,
    *,
    mode: str = "bilinear",
    padding_mode: str = "zeros",
    align_corners: bool = False,
) -> Any:
    """Each point of the grid is a column and a row, from -1 at one side of the image to 1."""

    def weights(points: Any, length: int) -> Any:
        if padding_mode == "reflection":
            points = np.where(np.abs(points) > 1, np.where(points > 0, 2, -2) - points, points)
        at = ((points + 1) * (length - align_corners) - (not align_corners)) / 2
        at = (at if padding_mode == "zeros" else np.clip(at, 0, length - 1))[..., None]
        pixels = np.arange(length)
        return triangle(np.abs((np.rint(at) if mode == "nearest" else at) - pixels))

    columns, rows = weights(grid[..., 0], x.shape[3]), weights(grid[..., 1], x.shape[2])
    shares = rows[:, None, ..., None] * columns[:, None, ..., None, :]
    return np.sum(x[:, :, None, None] * shares, (-2, -1))


def _regions(image: Shape, boxes: int, **attributes: Any) -> CallSpec:
    # Sorted, a row's four numbers are a top left corner and a bottom right one.
    corners = {"low": -3, "high": 13, "scale": 8, "structure": Rows("ascending"), "gradient": False}
    return CallSpec(
        (planes(image), named((image[0], boxes, 4), "batch b _", **corners)), attributes
    )


@operator(
    in_every_dtype(
        _SAMPLED,
        _regions((2, 4, 5, 6), 5, size=(2, 3), scale=0.5, samples=2, aligned=True),
        _regions((1, 2, 3, 2), 9, size=(3, 1), scale=0.25, samples=3, aligned=False),
        long=_regions((1, 1, 4, 4), 1031, size=(1, 1), scale=0.5, samples=1, aligned=True),
    )
)
def roi_align(x: Any, boxes: Any, *, size: Shape, scale: float, samples: int, aligned: bool) -> Any:
    """Each image has boxes (x1, y1, x2, y2), whose bins average samples x samples points."""

    def weights(start: Any, stop: Any, bins: int, length: int) -> Any:
        extent = (stop - start) * scale
        extent = extent if aligned else np.maximum(extent, 1)
        shares = (np.arange(bins * samples).reshape(bins, samples) + 0.5) / (bins * samples)
        at = ((start * scale - aligned / 2)[..., None, None] + extent[..., None, None] * shares)[
            ..., None
        ]
        # Up to one pixel outside, a point reads the edge. Further out it counts as zero.
        near = triangle(np.abs(np.clip(at, 0, length - 1) - np.arange(length)))
        return np.mean(np.where((at < -1) | (at > length), 0, near), -2)

    rows = weights(boxes[..., 1], boxes[..., 3], size[0], x.shape[2])
    columns = weights(boxes[..., 0], boxes[..., 2], size[1], x.shape[3])
    return rows[:, :, None] @ x[:, None] @ np.matrix_transpose(columns)[:, :, None]


def _image(*shape: int, **attributes: Any) -> CallSpec:
    return CallSpec((named(shape, "batch _ _ _"),), attributes)


@moves(
    _image(2, 12, 3, 5, factor=2),
    _image(1, 9, 2, 2, factor=3),
    long=_image(1, 4, 1, MANY, factor=2),
)
def pixel_shuffle(x: Any, *, factor: int) -> Any:
    batch, channels, height, width = x.shape
    channels //= factor**2
    blocks = x.reshape(batch, channels, factor, factor, height, width).transpose(0, 1, 4, 2, 5, 3)
    return blocks.reshape(batch, channels, height * factor, width * factor)


@moves(
    _image(2, 3, 6, 10, factor=2),
    _image(1, 2, 3, 6, factor=3),
    long=_image(1, 1, 2, 2 * MANY, factor=2),
)
def pixel_unshuffle(x: Any, *, factor: int) -> Any:
    batch, channels, height, width = x.shape
    height, width = height // factor, width // factor
    blocks = x.reshape(batch, channels, height, factor, width, factor).transpose(0, 1, 3, 5, 2, 4)
    return blocks.reshape(batch, channels * factor**2, height, width)


@moves(
    _image(2, 12, 3, 5, groups=3),
    _image(1, 6, 1, 1, groups=2),
    long=_image(1, 4, 1, MANY, groups=2),
)
def channel_shuffle(x: Any, *, groups: int) -> Any:
    return x[:, np.arange(x.shape[1]).reshape(groups, -1).T.ravel()]


def _video(*shape: int, frames: int, share: float) -> CallSpec:
    return CallSpec((named(shape, "_ _ h w"),), {"frames": frames, "share": share})


@moves(
    _video(6, 8, 2, 5, frames=3, share=0.25),
    _video(4, 7, 1, 2, frames=2, share=0.375),
    long=_video(2, 4, 1, MANY, frames=2, share=0.25),
)
def temporal_shift(x: Any, *, frames: int, share: float = 0.25) -> Any:
    """The batch holds clips. A share of the channels comes from the frame before, and another
    from the frame after."""
    early, late = int(x.shape[1] * share), int(x.shape[1] * 2 * share)
    clips = np.pad(x.reshape(-1, frames, *x.shape[1:]), [(0, 0), (1, 1), *[(0, 0)] * 3])
    parts = clips[:, :-2, :early], clips[:, 2:, early:late], clips[:, 1:-1, late:]
    return np.concatenate(parts, 2).reshape(x.shape)


@moves(
    _image(2, 3, 5, 7, window=(2, 3), stride=(1, 2), padding=(1, 0), dilation=(1, 1)),
    _image(1, 2, 7, 6, window=(3, 2), stride=(2, 1), padding=(0, 2), dilation=(2, 3)),
    long=_image(1, 1, 1, LONG, window=(1, 2), stride=(1, 1), padding=(0, 0), dilation=(1, 1)),
)
def unfold(x: Any, *, window: Shape, stride: Shape, padding: Shape, dilation: Shape) -> Any:
    """im2col: a column for each position of the window, which holds its channels and pixels."""
    padded = np.pad(x, [(0, 0), (0, 0), *((width, width) for width in padding)])
    patches = windows(padded, window, stride, dilation).transpose(0, 1, 4, 5, 2, 3)
    return patches.reshape(len(x), -1, patches.shape[-2] * patches.shape[-1])
