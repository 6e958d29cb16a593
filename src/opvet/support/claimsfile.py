"""opvet's own format for claims."""

import json
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Annotated

import tomli_w
from msgspec import Meta

from opvet import files
from opvet.config import Document, Table
from opvet.errors import suggest
from opvet.support.cpp_types import SPELLINGS
from opvet.support.model import COMMON, DTYPES, OpList, StatedClaim, in_order

_ALIASES = {
    **{name: [name] for name in DTYPES},
    **{name: [SPELLINGS[name]] for name in ("fp64", "fp32", "fp16", "bf16", "double", "half")},
    "all": COMMON,
    "floats": COMMON[:4],
    "integers": COMMON[4:9],
}
_EXAMPLE = 'write a table [ops] with lines such as softmax = ["float32", "bfloat16"]'
_KEY = re.compile(r"""\s*+\[?(?:ops\.)?["']?([^"'=\s\]]+?)["']?(?:\.dtypes)?\s*+[=\]]""")


class _Heading(Table):
    schema: Annotated[int, Meta(ge=1, le=1)] = 1
    chip: Annotated[str, Meta(pattern=r"^[^/]+$")] | None = None
    backend: str | None = None
    device: str | None = None


def read(path: Path) -> OpList:
    document = Document(files.read_text(path), str(path))
    rest = {key: value for key, value in document.data.items() if key != "ops"}
    if "ops" in document.data:
        prefix, entries = ["ops"], document.data["ops"]
    else:
        prefix = []
        entries = {k: rest.pop(k) for k in list(rest) if k not in _Heading.__struct_fields__}
    if not isinstance(entries, dict):
        raise document.error(prefix, '"ops" must be a table', _EXAMPLE)
    stated, lines = document.convert_table(rest, _Heading, ()), _lines(document.text)
    backend, device = (text and text.lower() for text in (stated.backend, stated.device))
    listed = OpList(stated.chip or path.stem, str(path), device, backend, True, bool(stated.chip))
    for name, value in entries.items():
        place = f"{path}:{lines[name]}" if name in lines else str(path)
        dtypes = dict.fromkeys(_dtypes(document, [*prefix, name], value))
        listed.claims += [StatedClaim(name, dtype, place) for dtype in dtypes]
    return listed


def _dtypes(document: Document, keys: Sequence[str], value: object) -> Iterator[str]:
    name = keys[-1]
    if not name or "/" in name:
        raise document.error(keys, f'"{name}" is not the name of an operator')
    if isinstance(value, dict) and list(value) == ["dtypes"]:
        value = value["dtypes"]
    for word in value if isinstance(value, list) else [value]:
        if not isinstance(word, str):
            raise document.error(keys, f'"{name}" is no operator with a list of dtypes', _EXAMPLE)
        if (dtype := word.lower()) not in _ALIASES:
            hint = suggest(dtype, [*DTYPES, "all", "floats", "integers"])
            raise document.error(keys, f'unknown dtype "{word}" for {name}', hint)
        yield from _ALIASES[dtype]


def _lines(text: str) -> dict[str, int]:
    keys = map(_KEY.match, text.split("\n"))
    return {key[1]: number for number, key in enumerate(keys, 1) if key}


def write(path: Path, backend: str, device: str, ops: Mapping[str, Collection[str]]) -> None:
    text = tomli_w.dumps({"schema": 1, "backend": backend, "device": device}) + "\n[ops]\n"
    for name in sorted(ops):
        # One line for each operator keeps a diff readable.
        key = tomli_w.dumps({name: 0}).rpartition("=")[0]
        text += f"{key}= {json.dumps(sorted(ops[name], key=in_order))}\n"
    files.write(path, text)
