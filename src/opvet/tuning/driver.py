"""MIOpenDriver's command lines, read and written. A bad one raises ValueError."""

import re
from operator import itemgetter

from msgspec.structs import replace

from opvet.convolution import Axes, Convolution
from opvet.errors import suggest
from opvet.tuning.problem import (
    CHANNELS_FIRST,
    NO_CASTS,
    PRECISIONS,
    Problem,
    Tensors,
    require_layouts,
)

OPERATIONS: dict[str, Tensors] = {
    "conv": PRECISIONS["float32"],
    "convfp16": PRECISIONS["float16"],
    "convbfp16": PRECISIONS["bfloat16"],
    "convint8": PRECISIONS["int8"],
    "convfp8": ("FP8", "FP8", "FP8"),
    "convbfp8": ("BF8", "BF8", "BF8"),
}

# Each flag's long name, with its letter and then its default.
_FLAGS = {
    "batchsize": "n100",
    "in_channels": "c3",
    "out_channels": "k32",
    "group_count": "g1",
    "in_d": "!32",
    "in_h": "H32",
    "in_w": "W32",
    "fil_d": "@3",
    "fil_h": "y3",
    "fil_w": "x3",
    "pad_d": "$0",
    "pad_h": "p0",
    "pad_w": "q0",
    "conv_stride_d": "#1",
    "conv_stride_h": "u1",
    "conv_stride_w": "v1",
    "dilation_d": "^1",
    "dilation_h": "l1",
    "dilation_w": "j1",
    "trans_output_pad_d": "%0",
    "trans_output_pad_h": "Y0",
    "trans_output_pad_w": "X0",
    "spatial_dim": "_2",
    "forw": "F0",
    "mode": "mconv",
    "pad_mode": "zdefault",
    "in_layout": "I",
    "fil_layout": "f",
    "out_layout": "O",
    "math_type": "M-1",
    "in_cast_type": "U-1",
    "wei_cast_type": "R-1",
    "out_cast_type": "T-1",
    "tensor_vect": "Z0",
    "vector_length": "L1",
    # These change no key.
    "search": "s",
    "solution": "S",
    "time": "t",
    "wall": "w",
    "iter": "i",
    "verify": "V",
    "bias": "b",
    "printconv": "P",
    "dump_output": "o",
    "verification_cache": "C",
    "gpualloc": "G",
    "pad_val": "r",
    "in_data": "d",
    "weights": "e",
    "in_bias": "a",
    "dout_data": "D",
    "init_output_nan": "N",
    "tuning_policy": "&",
}
_NAMES = {flag: name for name, spec in _FLAGS.items() for flag in (f"--{name}", f"-{spec[0]}")}
_DEFAULTS = {name: spec[1:] for name, spec in _FLAGS.items()}
_COUNTS = ("batchsize", "in_channels", "out_channels", "group_count", "forw")
_PER_AXIS = ("in", "fil", "pad", "conv_stride", "dilation", "trans_output_pad")
_NUMBERS = {
    str(len(axes)): (*_COUNTS, *(f"{name}_{axis}" for name in _PER_AXIS for axis in axes))
    for axes in ("hw", "dhw")
}
_GET_NUMBERS = {rank: itemgetter(*names) for rank, names in _NUMBERS.items()}
_LAYOUTS = ("in_layout", "fil_layout", "out_layout")
_CASTS = ("in_cast_type", "wei_cast_type", "out_cast_type")
_get_layouts, _get_casts = itemgetter(*_LAYOUTS), itemgetter(*_CASTS)
_DIRECTIONS = ("FBW", "F", "B", "FB", "W", "FW", "BW", "FBW")
_WHOLE = re.compile(r"[-+]?\d{1,18}")
_TF32 = "0"
"""miopenMathDefault, which lets float32 be computed as TF32."""


def parse(operation: str, words: list[str], logged: bool = False) -> list[Problem]:
    """Read the words after `MIOpenDriver OPERATION`. MIOpen itself wrote a `logged` command."""
    if not (types := OPERATIONS.get(operation)):
        raise ValueError(f'unknown operation "{operation}"; {suggest(operation, OPERATIONS)}')
    flags = _flags(words)
    # MIOpen logs -F after all else that goes into a key, and then -t.
    if logged and not flags["time"] and "-F" not in words:
        raise ValueError("the logged command is cut short: it ends before -F")
    if flags["tensor_vect"] != "0" or flags["vector_length"] != "1":
        raise ValueError("vector layouts are not supported")
    layer, mask = _layer(flags, logged)
    if not 0 <= mask < len(_DIRECTIONS):
        raise ValueError(f"--forw is a sum of 1, 2 and 4, not {mask}")
    layouts = require_layouts(len(layer.size), *_get_layouts(flags))
    casts = _get_casts(flags)
    casts = NO_CASTS if casts == ("-1", "-1", "-1") else tuple(map(_cast, casts))
    tf32 = flags["math_type"] == _TF32 and operation == "conv"
    doubt = "TF32 was asked for, and the GPU is taken to have it" if tf32 else ""
    if logged and layer.transposed and max(layer.stride) > 1:
        doubt = "a logged command leaves out a transposed layer's output padding, taken as 0"
    output = layer.output_size
    return [
        Problem(layer, direction, types, layouts, output, casts, tf32, doubt=doubt)
        for direction in _DIRECTIONS[mask]
    ]


def _flags(words: list[str]) -> dict[str, str]:
    flags = _DEFAULTS.copy()
    try:
        flags.update(zip(map(_NAMES.__getitem__, words[::2]), words[1::2], strict=True))
    except (KeyError, ValueError):
        for flag, value in zip(words[::2], [*words[1::2], None], strict=False):
            if flag not in _NAMES:
                near = f"; {suggest(flag, _NAMES)}" if flag.startswith("--") else ""
                raise ValueError(f'"{flag}" is not a flag of MIOpenDriver{near}') from None
            if value is None or value in _NAMES:
                raise ValueError(f"{flag} has no value") from None
    return flags


def _layer(flags: dict[str, str], logged: bool) -> tuple[Convolution, int]:
    dimensions = flags["spatial_dim"]
    if dimensions not in _NUMBERS:
        raise ValueError(f'--spatial_dim is 2 or 3, not "{dimensions}"')
    try:
        numbers = tuple(map(int, _GET_NUMBERS[dimensions](flags)))
    except ValueError:
        name = next(name for name in _NUMBERS[dimensions] if not _WHOLE.fullmatch(flags[name]))
        raise ValueError(f'--{name} needs a whole number, not "{flags[name]}"') from None
    batch, inputs, outputs, groups, mask = numbers[:5]
    groups = groups or 1
    axes = zip(*[iter(numbers[5:])] * int(dimensions), strict=False)
    size, kernel, padding, stride, dilation, extra = axes
    if flags["mode"] == "conv":
        extra = ()
    elif flags["mode"] != "trans":
        raise ValueError(f'--mode is conv or trans, not "{flags["mode"]}"')
    elif logged:
        outputs *= groups  # MIOpen logs the weight's second axis.
    layer = Convolution(
        batch, inputs, outputs, size, kernel, padding, stride, dilation, groups, extra
    )
    if extra or flags["pad_mode"] != "default":
        layer = with_pad_mode(layer, flags["pad_mode"])
    return layer, mask


def with_pad_mode(layer: Convolution, mode: str) -> Convolution:
    """Check the layer's padding, and work it out as both of MIOpen's drivers do."""
    if mode not in ("default", "same", "valid"):
        raise ValueError(f'the pad mode is default, same or valid, not "{mode}"')
    if any(map(int.__ge__, layer.output_padding, layer.stride)):
        raise ValueError("output padding must be less than the stride")
    if mode == "default" or layer.transposed or min(max(layer.dilation), max(layer.kernel)) > 1:
        return layer
    padding: Axes = tuple(
        max(kernel - (size % stride or stride), 0) // 2 if mode == "same" else 0
        for size, kernel, stride in zip(layer.size, layer.kernel, layer.stride, strict=True)
    )
    return replace(layer, padding=padding)


def _cast(name: str) -> str:
    if name not in ("-1", "fp32", "fp16", "bf16", "fp8", "bf8"):
        raise ValueError(f'a cast type is fp32, fp16, bf16, fp8 or bf8, not "{name}"')
    return "" if name == "-1" else name.upper()


def arguments(problem: Problem) -> list[str] | None:
    """Spell the problem for MIOpenDriver, or return None if the driver cannot pose it."""
    layer, rank = problem.layer, len(problem.layer.size)
    operation = next((name for name, types in OPERATIONS.items() if types == problem.types), None)
    if (
        not operation
        or problem.bias
        or problem.strides
        or problem.output != layer.output_size
        or not {"NCHW", "NHWC", "CHWN", "NCDHW", "NDHWC"}.issuperset(problem.layouts)
    ):
        return None
    numbers = (
        *(layer.batch, layer.in_channels, layer.out_channels, layer.groups),
        _DIRECTIONS.index(problem.direction),
        *(layer.size + layer.kernel + layer.padding + layer.stride + layer.dilation),
        *layer.output_padding,
    )
    flags = dict(zip(_NUMBERS[str(rank)], map(str, numbers), strict=False))
    if rank == 3:
        flags["spatial_dim"] = "3"
    if layer.transposed:
        flags["mode"] = "trans"
    if problem.layouts != CHANNELS_FIRST[rank]:
        flags.update(zip(_LAYOUTS, problem.layouts, strict=True))
    flags.update((n, cast.lower()) for n, cast in zip(_CASTS, problem.casts, strict=True) if cast)
    if problem.tf32:
        flags["math_type"] = _TF32
    words = [operation]
    for name, value in flags.items():
        # The letters of the 3-D flags are punctuation that a shell would take for itself.
        letter = _FLAGS[name][0]
        words += f"-{letter}" if letter.isalpha() else f"--{name}", value
    return words
