"""opvet's own format for claims."""

import json
import re
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Annotated

import tomli_w
from msgspec import Meta

from opvet import files
from opvet.config import Document, Table
from opvet.errors import suggest
from opvet.support.model import COMMON, DTYPES, Claim, OpList, in_order

_GROUPS = {"all": COMMON, "floats": COMMON[:4], "integers": COMMON[4:9]}


class _File(Table):
    schema: Annotated[int, Meta(ge=1, le=1)] = 1
    chip: Annotated[str, Meta(pattern=r"^[^/]+$")] | None = None
    backend: str | None = None
    device: str | None = None
    ops: dict[str, list[str]] = {}


def read(path: Path) -> OpList:
    document = Document(files.read_text(path), str(path))
    for name, dtypes in document.table("ops").items():
        if not (isinstance(dtypes, list) and all(isinstance(each, str) for each in dtypes)):
            raise document.error(["ops", name], f'"{name}" must be a list of dtypes')
    stated, lines = document.convert(_File), _lines(document.text)
    backend, device = (text and text.lower() for text in (stated.backend, stated.device))
    listed = OpList(stated.chip or path.stem, str(path), device, backend, True, bool(stated.chip))
    for name, dtypes in stated.ops.items():
        if not name or "/" in name:
            raise document.error(["ops", name], f'"{name}" is not the name of an operator')
        place = f"{path}:{lines[name]}" if name in lines else str(path)
        for dtype in map(str.lower, dtypes):
            if dtype not in DTYPES and dtype not in _GROUPS:
                message = f'unknown dtype "{dtype}" for {name}'
                raise document.error(["ops", name], message, suggest(dtype, [*DTYPES, *_GROUPS]))
            listed.claims += [Claim(name, each, place) for each in _GROUPS.get(dtype, [dtype])]
    return listed


def _lines(text: str) -> dict[str, int]:
    keys = (re.match(r"""\s*(?:ops\.)?["']?([^"'=\s]+)["']?\s*=""", x) for x in text.split("\n"))
    return {key[1]: number for number, key in enumerate(keys, 1) if key}


def write(path: Path, backend: str, device: str, ops: Mapping[str, Collection[str]]) -> None:
    text = tomli_w.dumps({"schema": 1, "backend": backend, "device": device}) + "\n[ops]\n"
    for name in sorted(ops):
        # One line for each operator keeps a diff readable.
        key = tomli_w.dumps({name: 0}).rpartition("=")[0]
        text += f"{key}= {json.dumps(sorted(ops[name], key=in_order))}\n"
    files.write(path, text)
