"""One pass over one layer, and the keys under which MIOpen's databases file it."""

import re
from collections.abc import Sequence
from functools import cache
from itertools import permutations

from msgspec import Struct
from msgspec.structs import replace

from opvet.convolution import Axes, Convolution

Tensors = tuple[str, str, str]
"""A word for each of the layer's input, weight and output."""

PASSES = {"F": "forward", "B": "data-gradient", "W": "weight-gradient"}
PRECISIONS: dict[str, Tensors] = {
    "float32": ("FP32", "FP32", "FP32"),
    "float16": ("FP16", "FP16", "FP16"),
    "bfloat16": ("BF16", "BF16", "BF16"),
    "int8": ("INT8", "INT8", "INT32"),
}
CHANNELS_FIRST: dict[int, Tensors] = {2: ("NCHW", "NCHW", "NCHW"), 3: ("NCDHW", "NCDHW", "NCDHW")}
CHANNELS_LAST: dict[int, Tensors] = {2: ("NHWC", "NHWC", "NHWC"), 3: ("NDHWC", "NDHWC", "NDHWC")}
NO_CASTS: Tensors = ("", "", "")

# The values of a perf-db key in order, named as the SQLite form's columns. The last three are text.
PERF_COLUMNS = (
    *("spatial_dim", "in_channels", "in_h", "in_w", "in_d", "fil_h", "fil_w", "fil_d"),
    *("out_channels", "batchsize", "pad_h", "pad_w", "pad_d"),
    *("conv_stride_h", "conv_stride_w", "conv_stride_d", "dilation_h", "dilation_w", "dilation_d"),
    *("bias", "group_count", "layout", "data_type", "direction"),
)

_PRECISION_OF = {"FP64": "float64"} | {types[0]: name for name, types in PRECISIONS.items()}
_MIRRORED = {"F": "B", "B": "F", "W": "W"}
_TYPE = r"(?:FP|BF|INT)\d+"
_TYPES = rf"{_TYPE}(?:{_TYPE}{_TYPE})?"
_TENSOR, _AXES = r"\d+(?:-\d+){2,3}", r"\d+(?:x\d+){1,2}"
FIND_KEY = re.compile(
    rf"({_TENSOR})-({_AXES})-({_TENSOR})-(\d+)-({_AXES})-({_AXES})-({_AXES})-(\d+)"
    rf"-([NCDHW]+(?:-[NCDHW]+-[NCDHW]+)?)-({_TYPES})-([FBW])(?:_g(\d+))?"
    rf"(?:_ci({_TYPE}))?(?:_cw({_TYPE}))?(?:_co({_TYPE}))?(_cxTF32)?((?:_s[iow]_[\d-]+)*)"
)
PERF_KEY = re.compile(rf"(?:\d+x){{21}}[NCDHW]+x{_TYPES}x[FBW](?:xTF32)?")


class Problem(Struct, gc=False):
    """One pass over one layer, in given types and layouts: what MIOpen tunes."""

    layer: Convolution
    direction: str
    """The layer's own pass, a key of PASSES."""
    types: Tensors
    layouts: Tensors
    output: Axes
    """The output's spatial size. MIOpen's caller states it, so it may differ from the layer's."""
    casts: Tensors = NO_CASTS
    tf32: bool = False
    bias: int = 0
    strides: str = ""
    """The end of the key where a tensor is not packed."""
    settled: bool = False
    """Whether the layouts are already those that MIOpen makes of the tensors' strides."""
    source: str = ""
    doubt: str = ""
    """What had to be guessed to get this problem from its source."""
    from_pytorch: bool = False

    @property
    def precision(self) -> str:
        return _PRECISION_OF.get(self.types[1]) or self.types[1].lower()

    @property
    def unsupported(self) -> str:
        """Why MIOpen would never look this problem up, if that is so."""
        if self.types[1] == "INT8" and (self.direction != "F" or self.layer.transposed):
            return "MIOpen runs int8 only forward, through a layer that is not transposed"
        if self.from_pytorch and self.types[1] not in ("FP32", "FP16", "BF16"):
            return f"PyTorch does not use MIOpen for {self.precision}"
        if self.from_pytorch and self.layer.groups > 1 and max(self.layer.dilation) > 1:
            return "PyTorch does not use MIOpen for a layer with both groups and dilation"
        return ""

    def in_precision(self, name: str) -> "Problem":
        return replace(self, types=PRECISIONS[name], casts=NO_CASTS, tf32=False)

    def keys(self) -> tuple[str, str]:
        """Spell the find-db key and the perf-db key."""
        layer, letter = self.layer, self.direction
        first, second = (layer.in_channels, layer.size), (layer.out_channels, self.output)
        layouts, types, casts = self.layouts, self.types, self.casts
        # A transposed layer is an ordinary one run from its output to its input.
        if letter == "B" or (letter == "W" and not layer.output_padding):
            first, second = second, first
            layouts, types, casts = layouts[::-1], types[::-1], casts[::-1]
        if layer.output_padding:
            letter = _MIRRORED[letter]
        layout, kind, cast = _spell_tensors(layouts, types, casts)
        kernel, window, perf_kernel, perf_window = _spell_window(
            layer.kernel, layer.padding, layer.stride, layer.dilation
        )
        size, perf_size = _spell_size(first[1])
        groups = f"_g{layer.groups}" if layer.groups != 1 else ""
        return (
            f"{first[0]}-{size}-{kernel}-{second[0]}-{_spell_size(second[1])[0]}-{layer.batch}"
            f"-{window}-{self.bias}-{layout}-{kind}-{letter}{groups}{cast}"
            f"{'_cxTF32' if self.tf32 else ''}{self.strides}",
            f"{len(layer.size)}x{first[0]}x{perf_size}x{perf_kernel}x{second[0]}x{layer.batch}"
            f"x{perf_window}x{self.bias}x{layer.groups}x{layouts[0]}x{kind}x{letter}"
            f"{'xTF32' if self.tf32 else ''}",
        )


# Large workloads repeat few distinct sizes and windows, so each is spelled once.
@cache
def _spell_size(size: Axes) -> tuple[str, str]:
    return "-".join(map(str, size)), _depth_last(size, 1)


@cache
def _spell_window(kernel: Axes, *rest: Axes) -> tuple[str, str, str, str]:
    return (
        "x".join(map(str, kernel)),
        "-".join("x".join(map(str, axes)) for axes in rest),
        _depth_last(kernel, 1),
        "x".join(_depth_last(axes, 0) for axes in rest),
    )


@cache
def _spell_tensors(layouts: Tensors, types: Tensors, casts: Tensors) -> tuple[str, str, str]:
    return (
        layouts[0] if layouts in CHANNELS_FIRST.values() else "-".join(layouts),
        types[0] if len(set(types)) == 1 else "".join(types),
        "".join(f"_c{tensor}{cast}" for tensor, cast in zip("iwo", casts, strict=True) if cast),
    )


def _depth_last(axes: Axes, depth_in_2d: int) -> str:
    return f"{axes[-2]}x{axes[-1]}x{axes[0] if len(axes) == 3 else depth_in_2d}"


@cache
def require_layouts(rank: int, *layouts: str) -> Tensors:
    """Check the three layouts. An empty one is the default, channels first."""
    default = CHANNELS_FIRST[rank][0]
    x, weight, y = named = [layout.upper() or default for layout in layouts]
    for layout in named:
        if tuple(layout) not in permutations(default):
            raise ValueError(f'"{layout}" is not a layout of a {rank}-D convolution')
    return x, weight, y


def parse_find_key(key: str) -> Problem:
    """Read a find-db key as a pass over an ordinary layer; no key says "transposed"."""
    if not (match := FIND_KEY.fullmatch(key)):
        raise ValueError("not a find-db key of a convolution")
    first, kernel, second, batch, padding, stride, dilation, bias = match.groups()[:8]
    layout, kind, letter, groups, cast_in, cast_w, cast_out, tf32, strides = match.groups("")[8:]
    order = 1 if letter == "F" else -1
    x, y = (_numbers(first, "-"), _numbers(second, "-"))[::order]
    window = (_numbers(axes, "x") for axes in (kernel, padding, stride, dilation))
    kernel, padding, stride, dilation = window
    layer = Convolution(
        int(batch), x[0], y[0], x[1:], kernel, padding, stride, dilation, int(groups or 1)
    )
    if len(x) != len(y):
        raise ValueError("the two tensors differ in their number of axes")
    return Problem(
        layer,
        letter,
        _three(re.findall(_TYPE, kind)[::order]),
        require_layouts(len(kernel), *_three(layout.split("-")[::order])),
        y[1:],
        _three((cast_in, cast_w, cast_out)[::order]),
        bool(tf32),
        int(bias),
        strides,
        settled=True,
    )


def parse_perf_key(key: str) -> Problem:
    """Read a perf-db key, which leaves out the size and the layout of the second tensor."""
    values = key.split("x")
    numbers = tuple(map(int, values[:21]))
    rank, first, second, batch, bias, groups = (numbers[i] for i in (0, 1, 8, 9, 19, 20))
    if rank not in (2, 3):
        raise ValueError(f"a perf-db key starts with 2 or 3 axes, not {rank}")
    size, kernel, padding, stride, dilation = (
        (numbers[i + 2], numbers[i], numbers[i + 1])[-rank:] for i in (2, 5, 10, 13, 16)
    )
    layer = Convolution(batch, first, second, size, kernel, padding, stride, dilation, groups)
    layout, kind, letter = values[21:24]
    types, output, doubt = re.findall(_TYPE, kind), layer.output_size, ""
    if letter != "F":
        # Up to `stride` input sizes give this output. Networks mostly halve even sizes.
        smallest = replace(layer, output_padding=(0,) * rank).output_size
        even = tuple(low + -low % step for low, step in zip(smallest, stride, strict=True))
        layer = replace(layer, in_channels=second, out_channels=first, size=even)
        types, output = types[::-1], size
        if max(stride) > 1:
            doubt = "a perf-db key leaves out the input size, taken as a multiple of the stride"
    layouts = require_layouts(len(size), layout, layout, layout)
    return Problem(
        layer, letter, _three(types), layouts, output, tf32=len(values) > 24, bias=bias, doubt=doubt
    )


def _numbers(text: str, separator: str) -> Axes:
    return tuple(map(int, text.split(separator)))


def _three(words: Sequence[str]) -> Tensors:
    return words[0], words[len(words) // 2], words[-1]
