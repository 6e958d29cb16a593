"""The flags of MIOpen's test programs, such as test_conv2d. Bad ones raise ValueError."""

from opvet.convolution import Axes, Convolution
from opvet.errors import suggest
from opvet.tuning.driver import with_pad_mode
from opvet.tuning.problem import PRECISIONS, Problem, require_layouts

_PRECISIONS = {
    "--float": "float32",
    "--half": "float16",
    "--bfloat16": "bfloat16",
    "--int8": "int8",
}
_DISABLES = {
    "F": "--disable-forward",
    "B": "--disable-backward-data",
    "W": "--disable-backward-weights",
}
_LAYOUTS = ("--in_layout", "--fil_layout", "--out_layout")
_OUTPUT_TYPES = {"int32": "INT32", "float": "FP32", "int8": "INT8"}
_TRANSPOSED = {"conv": False, "convolution": False, "trans": True, "transpose": True}
_KNOWN = {
    *_PRECISIONS,
    *_DISABLES.values(),
    *_LAYOUTS,
    *("--input", "--weights", "--pads_strides_dilations", "--trans_output_pads", "--group-count"),
    *("--batch_size", "--input_channels", "--output_channels", "--spatial_dim_elements"),
    *("--filter_dims", "--cmode", "--pmode", "--output_type", "--tensor_vect", "--vector_length"),
    # These change no key.
    *("--verbose", "-v", "--disable-validation", "--disable-verification-cache", "--search"),
    *("--verification-cache", "-C", "--tolerance", "-t", "--time", "--repeat", "--rethrow"),
    *("--dry-run", "--generate-float", "--enable-fdb", "--preallocate", "--deterministic"),
    "--int8_vectorize",
}


class _Flags(dict[str, list[str]]):
    def __init__(self, words: list[str]) -> None:
        values: list[str] = []  # Whatever precedes the flags is the program.
        for word in words:
            if word in _KNOWN:
                values = self[word] = []
            elif word.startswith("-") and not word[1:].isdecimal():
                raise ValueError(f'"{word}" is not a flag of test_conv; {suggest(word, _KNOWN)}')
            else:
                values.append(word)

    def word(self, flag: str, default: str) -> str:
        values = self.get(flag, [default])
        if len(values) != 1:
            raise ValueError(f"{flag} needs one value")
        return values[0].lower()

    def numbers(self, flag: str, *counts: int, default: Axes = ()) -> Axes:
        if flag not in self:
            if not default:
                raise ValueError(f"{flag} is missing")
            return default
        values = self[flag]
        if len(values) not in counts or not all(map(str.isdecimal, values)):
            wanted = " or ".join(map(str, counts))
            raise ValueError(f'{flag} needs {wanted} whole numbers, not "{" ".join(values)}"')
        return tuple(map(int, values))


def parse(words: list[str]) -> list[Problem]:
    flags = _Flags(words)
    if flags.word("--tensor_vect", "0") != "0" or flags.word("--vector_length", "1") != "1":
        raise ValueError("vector layouts are not supported")
    pad_mode = flags.word("--pmode", "default")
    layer = with_pad_mode(_layer(flags), pad_mode)
    output = layer.output_size
    if pad_mode == "same" and not layer.transposed and max(layer.dilation) == 1:
        output = tuple(
            -(-size // step) for size, step in zip(layer.size, layer.stride, strict=True)
        )
    layouts = require_layouts(len(output), *(flags.word(flag, "") for flag in _LAYOUTS))
    named = [precision for flag, precision in _PRECISIONS.items() if flag in flags]
    if len(named) > 1:
        raise ValueError(f"more than one precision: {' and '.join(named)}")
    types = PRECISIONS[named[0] if named else "float32"]
    if named == ["int8"]:
        if (name := flags.word("--output_type", "int32")) not in _OUTPUT_TYPES:
            raise ValueError(f'unknown --output_type "{name}"; {suggest(name, _OUTPUT_TYPES)}')
        types = ("INT8", "INT8", _OUTPUT_TYPES[name])
    directions = [direction for direction, flag in _DISABLES.items() if flag not in flags]
    if not directions:
        raise ValueError("every pass is disabled")
    return [Problem(layer, direction, types, layouts, output) for direction in directions]


def _layer(flags: _Flags) -> Convolution:
    groups = flags.numbers("--group-count", 1, default=(1,))[0] or 1
    if (mode := flags.word("--cmode", "conv")) not in _TRANSPOSED:
        raise ValueError(f'--cmode is conv or trans, not "{mode}"')
    if "--input" in flags or "--batch_size" not in flags:
        x = flags.numbers("--input", 4, 5)
    else:
        x = flags.numbers("--batch_size", 1) + flags.numbers("--input_channels", 1)
        x += flags.numbers("--spatial_dim_elements", 2, 3)
    rank = len(x) - 2
    if "--weights" in flags or "--output_channels" not in flags:
        weight = flags.numbers("--weights", rank + 2)
    else:
        weight = (*flags.numbers("--output_channels", 1), x[1] // groups)
        weight += flags.numbers("--filter_dims", rank)
    window = flags.numbers(
        "--pads_strides_dilations", 3 * rank, default=(0,) * rank + (1, 1) * rank
    )
    padding, stride, dilation = window[:rank], window[rank:-rank], window[-rank:]
    outputs = weight[0]
    extra: Axes = ()
    if _TRANSPOSED[mode]:
        outputs = weight[1] * groups
        extra = flags.numbers("--trans_output_pads", rank, default=(0,) * rank)
        padding = tuple(step - 1 for step in stride)  # The test overwrites the pads it was given.
    layer = Convolution(
        x[0], x[1], outputs, x[2:], weight[2:], padding, stride, dilation, groups, extra
    )
    if layer.weight_shape != weight:
        raise ValueError(
            f"the weights do not suit {x[1]} input channels with --group-count {groups}"
        )
    return layer
