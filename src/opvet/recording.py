"""A model's distinct operator calls, as `opvet shadow --save DIR` keeps them.

The folder holds calls.json and, for some calls, their tensors' values as NumPy's .npz files.
Nothing is pickled, and listing the calls needs neither PyTorch nor NumPy.
"""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Literal

import msgspec
from msgspec import Meta, Struct, field

from opvet import files
from opvet.errors import UsageError

INDEX = "calls.json"
FORMAT, SCHEMA = "opvet-recording", 1

Count = Annotated[int, Meta(ge=0, le=2**63 - 1)]
Name = Annotated[str, Meta(pattern=r"\A\w+\Z")]
Pass = Literal["forward", "backward", "optimizer"]


class Tensor(Struct, tag="tensor", frozen=True, omit_defaults=True):
    shape: tuple[Count, ...]
    strides: tuple[Count, ...]
    """In elements."""
    dtype: Name
    device: str
    """It may differ from the call's, as in a copy to the host."""
    low: int | float | None = None
    high: int | float | None = None
    """The range of its finite values in the first call that was judged, if it had any."""
    offset: Count = 0
    """Of its first element in its storage."""

    def __post_init__(self) -> None:
        if len(self.shape) != len(self.strides):
            raise ValueError("a tensor needs one stride for each axis")


class Constant(Struct, tag="constant", frozen=True):
    """An argument that JSON cannot spell: `Constant("dtype", "float16")`, `("float", "-inf")`."""

    kind: Literal["dtype", "device", "layout", "memory_format", "float", "complex", "object"]
    text: str


Single = None | bool | int | float | str | Tensor | Constant
Argument = Single | list[Single]


class Call(Struct, kw_only=True, omit_defaults=True):
    """All calls of one overload with the same shapes, strides, types and options."""

    operator: Annotated[str, Meta(pattern=r"\A\w+::\w+\Z")]
    """Such as aten::add_."""
    overload: Name
    """Such as Tensor, or default."""
    pass_: Pass = field(name="pass")
    device: str
    """Such as cpu or cuda:0."""
    dtype: Name
    """The type that it computes in: that of its main tensor."""
    arguments: dict[Name, Argument]
    """All of them, by the names and in the order of the operator's schema."""
    results: list[Tensor] = []
    count: Count = 1
    """How often it was made."""
    step: Count = 0
    """Of its first call, from 1. So are the module and the source line."""
    module: str = ""
    source: str = ""
    values: Annotated[str, Meta(pattern=r"\A[\w-]+\.npz\Z")] | None = None
    """The file beside calls.json that holds its tensors' values, if they were kept."""

    @property
    def name(self) -> str:
        """As native_functions.yaml and TORCH_LIBRARY_IMPL spell it: add_.Tensor, or mm."""
        name = self.operator.removeprefix("aten::")
        return name if self.overload == "default" else f"{name}.{self.overload}"

    def tensors(self) -> Iterator[Tensor]:
        """Its tensor arguments, in order."""
        for argument in self.arguments.values():
            for each in argument if isinstance(argument, list) else [argument]:
                if isinstance(each, Tensor):
                    yield each


class Recording(Struct, kw_only=True):
    format: str = FORMAT
    schema: int = SCHEMA
    """Fields may be added within a schema, and readers ignore those that they do not know."""
    torch: str = ""
    """The version that made the calls."""
    steps: Count = 0
    complete: bool = True
    """False if the script failed or was interrupted, so that later calls may be missing."""
    unseen: list[str] = []
    """What ran without passing the dispatcher, such as Triton kernels and compiled regions."""
    calls: list[Call] = []
    """In the order of their first calls. Views, which run no kernel, are among them."""


class _Head(Struct):
    format: object = None
    schema: object = None


def is_recording(path: Path | str) -> bool:
    """Whether the path is a folder that `--save` may have written."""
    return Path(path, INDEX).is_file()


def read(folder: Path | str) -> Recording:
    path = Path(folder, INDEX)
    hint = "make one with opvet shadow --save DIR SCRIPT.py"
    if not path.is_file():
        raise UsageError(f"{folder}: not a recording: it has no {INDEX}", hint)
    content = files.read_text(path)
    try:
        head = msgspec.json.decode(content, type=_Head)
        if head.format != FORMAT:
            raise UsageError(f"{path}: not a recording of opvet's", hint)
        if head.schema != SCHEMA:
            message = f"{path}: has schema {head.schema!r}, and this opvet reads schema {SCHEMA}"
            raise UsageError(message, "upgrade opvet, or record again")
        recording = msgspec.json.decode(content, type=Recording)
    except (msgspec.DecodeError, RecursionError) as error:
        cause = re.sub(r"^JSON is malformed: ", "not valid JSON: ", str(error))
        raise UsageError(f"{path}: {cause}", "record again") from error
    if not recording.calls:
        raise UsageError(f"{path}: the recording holds no call")
    return recording


def write(folder: Path, recording: Recording) -> None:
    """Write the index, with one call on each line."""
    head = msgspec.json.encode(msgspec.structs.replace(recording, calls=[]))
    calls = b",\n".join(map(msgspec.json.encode, recording.calls))
    files.write(folder / INDEX, head.removesuffix(b"]}") + b"\n" + calls + b"\n]}\n")
