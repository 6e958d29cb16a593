"""The shape of one convolution layer, apart from any precision, layout or framework."""

from msgspec import Struct

Axes = tuple[int, ...]
"""One number for each spatial axis: (height, width) or (depth, height, width)."""


class Convolution(Struct, frozen=True, gc=False):
    """A 2-D or 3-D layer. Channels are totals, never per group.

    An impossible layer raises ValueError.
    """

    batch: int
    in_channels: int
    out_channels: int
    size: Axes
    kernel: Axes
    padding: Axes
    stride: Axes
    dilation: Axes
    groups: int = 1
    output_padding: Axes = ()
    """Empty for an ordinary layer; given, even as zeros, for a transposed one."""

    def __post_init__(self) -> None:
        rank = len(self.size)
        if not (
            2 <= rank <= 3
            and rank == len(self.kernel) == len(self.padding) == len(self.stride)
            and rank == len(self.dilation) == len(self.output_padding or self.size)
        ):
            raise ValueError("size, filter, padding, stride and dilation need the same 2 or 3 axes")
        if min(self.batch, self.in_channels, self.out_channels, self.groups) < 1:
            raise ValueError("batch, channels and groups must be at least 1")
        if min(self.size + self.kernel + self.stride + self.dilation) < 1:
            raise ValueError("size, filter, stride and dilation must be at least 1")
        if min(self.padding + self.output_padding) < 0:
            raise ValueError("padding must not be negative")
        if self.in_channels % self.groups or self.out_channels % self.groups:
            raise ValueError(
                f"{self.in_channels} input and {self.out_channels} output channels"
                f" do not divide into {self.groups} groups"
            )

    @property
    def transposed(self) -> bool:
        return bool(self.output_padding)

    @property
    def fits(self) -> bool:
        """False where the filter leaves no output. Frameworks refuse such a layer."""
        return min(self._output_size()) > 0

    @property
    def output_size(self) -> Axes:
        """The output's spatial size. Like MIOpen, this gives 1 where the filter does not fit."""
        size = self._output_size()
        return tuple(size) if min(size) > 0 else tuple(max(1, length) for length in size)

    @property
    def input_shape(self) -> tuple[int, ...]:
        return (self.batch, self.in_channels, *self.size)

    @property
    def weight_shape(self) -> tuple[int, ...]:
        if self.transposed:
            return (self.in_channels, self.out_channels // self.groups, *self.kernel)
        return (self.out_channels, self.in_channels // self.groups, *self.kernel)

    @property
    def output_shape(self) -> tuple[int, ...]:
        return (self.batch, self.out_channels, *self.output_size)

    def _output_size(self) -> list[int]:
        axes = zip(self.size, self.kernel, self.padding, self.stride, self.dilation, strict=False)
        if self.output_padding:
            return [
                stride * (size - 1) + dilation * (kernel - 1) + 1 - 2 * pad + extra
                for (size, kernel, pad, stride, dilation), extra in zip(
                    axes, self.output_padding, strict=True
                )
            ]
        return [
            (size + 2 * pad - dilation * (kernel - 1) - 1) // stride + 1
            for size, kernel, pad, stride, dilation in axes
        ]
