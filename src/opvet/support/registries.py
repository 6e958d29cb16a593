"""The kernels that an installed framework says it has."""

import json
import re
import subprocess
import sys
import warnings
from collections.abc import Iterator
from typing import Any

from opvet.errors import UsageError, require_known
from opvet.support.aten import keys
from opvet.support.model import EVERY, PLUG_IN, Registration, Sources, StatedClaim

PREFIX = "live:"
TYPED = ("paddle", "onnx")
"""Those that name dtypes, to which a backend is held when no claims are given."""

_PADDLE_KEY = re.compile(r"\((\w+), (.*), (\w+)\)")
_ONNX_TYPES = {
    "float": "float32",
    "double": "float64",
    "float8e4m3fn": "float8_e4m3fn",
    "float8e5m2": "float8_e5m2",
}
# These make a tensor, so the type of their input says nothing.
_ONNX_MAKERS = ("ConstantOfShape", "EyeLike")
_LIST_ONNX = """
import json
from onnxruntime.capi._pybind_state import get_all_opkernel_def
print(json.dumps([
    (k.version_range[1], k.domain, k.op_name, k.provider, k.type_constraints)
    for k in get_all_opkernel_def()
]))
"""


def read(source: str) -> Sources:
    from opvet import backends

    name = require_known("live registry", source.removeprefix(PREFIX), (*TYPED, "torch"))
    with warnings.catch_warnings(action="ignore"):
        backends.load(name)
    try:
        if name == "torch":
            return _torch(source)
        return Sources(registrations=list((_paddle if name == "paddle" else _onnx)(source)))
    except (AttributeError, ImportError) as error:
        raise UsageError(f"this version of {name} does not list its kernels: {error}") from error


def _torch(source: str) -> Sources:
    from opvet.backends.torch import dispatcher

    found = Sources()
    for name, key, fallback in dispatcher.entries():
        keys.register(found, name, key, source, fallback=fallback)
    for key in filter(dispatcher.has_fallback, keys.DEVICES):
        keys.register(found, EVERY, key, source, fallback=True)
    # Python registers a few operators for devices that this build cannot even allocate on.
    able = {each.device for each in found.fallbacks if each.claim.name == EVERY}
    able |= {e.device for e in found.registrations if e.claim.name == "empty.memory_format"}
    named = {each: dispatcher.plug_in_name() if each == PLUG_IN else each for each in able}
    for entries in (found.registrations, found.fallbacks):
        entries[:] = [e._replace(device=named[e.device]) for e in entries if e.device in able]
    return found


def _paddle(source: str) -> Iterator[Registration]:
    import paddle

    listing = paddle.base.core._get_registered_phi_kernels  # type: ignore[attr-defined]
    for name, forms in sorted({**listing("structure"), **listing("function")}.items()):
        for key in sorted(forms):
            if not (parts := _PADDLE_KEY.fullmatch(key)):
                raise UsageError(f'{source}: cannot read the key "{key}" of {name}')
            device, layout, dtype = parts[1].lower(), parts[2], parts[3]
            claim = StatedClaim(name, "string" if dtype == "pstring" else dtype, source)
            device = "gpu" if device == "gpudnn" else device
            yield Registration(claim, device, "paddle", layout == "STRIDED", tree=source)


def _onnx_kernels(source: str) -> list[list[Any]]:
    """In another process, as a GPU build crashes here if a provider's library cannot load."""
    done = subprocess.run([sys.executable, "-P", "-c", _LIST_ONNX], capture_output=True, text=True)
    if done.returncode:
        cause = done.stderr.strip().rpartition("\n")[2] or f"exit status {done.returncode}"
        raise UsageError(
            f"{source}: onnxruntime failed to list its kernels: {cause}",
            "a GPU build needs its provider's libraries and driver, even for this",
        )
    return list(json.loads(done.stdout.splitlines()[-1]))


def _onnx(source: str) -> Iterator[Registration]:
    from opvet.backends.onnx.runtime import short_name

    kernels = sorted(_onnx_kernels(source), key=lambda each: -each[0])
    newest: dict[tuple[str, str], int] = {}
    for last, domain, operator, provider, types in kernels:
        name = ".".join(filter(None, [domain, operator]))
        # Kernels for older opsets may take other types, and the checks use the newest.
        if newest.setdefault((name, provider), last) != last or not types:
            continue
        leading = "T2" if name in _ONNX_MAKERS else "T" if "T" in types else min(types)
        for text in types.get(leading, ()):
            if found := re.fullmatch(r"tensor\((\w+)\)", text):
                claim = StatedClaim(name, _ONNX_TYPES.get(found[1], found[1]), source)
                yield Registration(claim, short_name(provider), "onnx", tree=source)
