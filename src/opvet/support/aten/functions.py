"""native_functions.yaml, and the lists from which back ends generate their registrations."""

import re
from collections.abc import Iterator
from typing import Any

import yaml

from opvet.support.aten import keys
from opvet.support.model import ANY, Registration, Sources, StatedClaim, Unread
from opvet.support.preprocessor import Malformed

_DEEPEST = 32
_FUNCTION = re.compile(r"\s*((?:\w+::)?\w+(?:\.\w+)?)\s*(\(.*)?", re.S)
# torchgen's sections, then torch_xla's, torch_mlu's and op-plugin's. The others add no kernel.
_SECTIONS = ("supported", "autograd", "full_codegen", "aten", "official")
_COMPOSITE = "CompositeImplicitAutograd"


def read(text: str, path: str) -> Sources:
    found = Sources()
    try:
        root = _compose(text)
        if isinstance(root, yaml.SequenceNode) and any("func" in _fields(e) for e in root.value):
            _NativeFunctions(root, path, found).read()
        elif isinstance(root, yaml.MappingNode):
            _read_backend(_fields(root), path, found)
    except Malformed as fault:
        found.unread.append(Unread(f"{path}:{fault.line}", fault.cause))
    return found


def _compose(text: str) -> Any:
    """Nodes keep their lines, and build no object."""
    try:
        depth = 0
        # The composer recurses in C, where running out of stack ends the process.
        for event in yaml.parse(text, yaml.CBaseLoader):
            depth += isinstance(event, yaml.CollectionStartEvent)
            depth -= isinstance(event, yaml.CollectionEndEvent)
            if depth > _DEEPEST:
                raise Malformed(_line(event), f"is nested over {_DEEPEST} deep")
        return yaml.compose(text, yaml.CBaseLoader)
    except yaml.YAMLError as error:
        mark = getattr(error, "problem_mark", None)
        cause = getattr(error, "problem", None) or str(error).partition("\n")[0]
        raise Malformed(mark.line + 1 if mark else 1, f"not valid YAML: {cause}") from error


def _line(node: Any) -> int:
    return int(node.start_mark.line) + 1


def _fields(node: Any) -> dict[str, Any]:
    pairs = node.value if isinstance(node, yaml.MappingNode) else ()
    return {_text(key): value for key, value in pairs}


def _text(node: Any) -> str:
    return node.value if isinstance(node, yaml.ScalarNode) else ""


def _entries(section: Any, path: str, found: Sources) -> Iterator[tuple[re.Match[str], Any]]:
    """Each function's name and signature, with its entry."""
    if not isinstance(section, yaml.SequenceNode):
        if section.value:
            raise Malformed(_line(section), "a list of functions is expected here")
        return
    for entry in section.value:
        if function := _FUNCTION.fullmatch(_text(_fields(entry).get("func", entry))):
            yield function, entry
        else:
            found.unread.append(Unread(f"{path}:{_line(entry)}", "this entry names no function"))


class _NativeFunctions:
    """PyTorch's own form, whose entries have a kernel for each dispatch key."""

    def __init__(self, root: Any, path: str, found: Sources) -> None:
        self._path, self._found = path, found
        self._entries = list(_entries(root, path, found))

    def read(self) -> None:
        own = {function[1]: self._keys(function, entry) for function, entry in self._entries}
        for function, entry in self._entries:
            name, fields = function[1], _fields(entry)
            served = own[name]
            if delegate := _text(fields.get("structured_delegate")):
                # It shares the kernels of its out= form, and calls that form on other devices.
                served = [*served, *filter(keys.device_of, own.get(delegate, ())), _COMPOSITE]
            for key in dict.fromkeys(served):
                keys.register(self._found, name, key, self._place(entry), fallback=False)
            if own[name] != [_COMPOSITE]:
                self._found.composites += re.findall(r"[\w.]+", _text(fields.get("autogen")))

    def _keys(self, function: re.Match[str], entry: Any) -> list[str]:
        fields = _fields(entry)
        named = [key.strip() for row in _fields(fields.get("dispatch")) for key in row.split(",")]
        causes = [f'unknown dispatch key "{key}"' for key in named if not keys.is_key(key)]
        if "dispatch" in fields and not isinstance(fields["dispatch"], yaml.MappingNode):
            causes.append("dispatch is no table of keys and kernels")
        self._found.unread += [Unread(self._place(entry), each, function[1]) for each in causes]
        if "ufunc_inner_loop" in fields:
            named += ["CPU", "CUDA"]
        if named or "dispatch" in fields:
            return named
        if not function[2]:
            # With no signature it declares nothing, so it is a plug-in's use of PyTorch's function.
            return ["PrivateUse1"]
        return [] if "structured_delegate" in fields else [_COMPOSITE]

    def _place(self, entry: Any) -> str:
        return f"{self._path}:{_line(entry)}"


def _read_backend(fields: dict[str, Any], path: str, found: Sources) -> None:
    """One back end's lists of functions."""
    backend = _text(fields.get("backend")) or "PrivateUse1"
    if not backend.isidentifier():
        raise Malformed(_line(fields["backend"]), f'"{backend}" is not the name of a back end')
    device = keys.device_of(backend) or backend.lower()
    newest = _versions(fields.get("all_version"))[-1:]
    for section in filter(fields.__contains__, (*_SECTIONS, "tocpu")):
        for function, entry in _entries(fields[section], path, found):
            if not newest or _is_current(_fields(entry), newest[0]):
                claim = StatedClaim(function[1], ANY, f"{path}:{_line(entry)}")
                kind = found.fallbacks if section == "tocpu" else found.registrations
                kind.append(Registration(claim, device, "torch"))


def _versions(node: Any) -> list[str]:
    words = map(_text, node.value) if isinstance(node, yaml.SequenceNode) else [_text(node)]
    return re.findall(r"[\w.]+", " ".join(words))


def _is_current(entry: dict[str, Any], newest: str) -> bool:
    """op-plugin gives each dense kernel the versions of PyTorch for which it is built."""
    versions = {each for kind in ("acl_op", "op_api") for each in _versions(entry.get(kind))}
    return not versions.isdisjoint(("all_version", "newest", newest))
