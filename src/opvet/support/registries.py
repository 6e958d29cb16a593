"""The kernels that an installed framework says it has."""

import re
import warnings
from collections.abc import Iterator

from opvet.errors import UsageError, require_known
from opvet.support.model import Registration, StatedClaim

PREFIX = "live:"
FRAMEWORKS = ("paddle", "onnx")

_PADDLE_KEY = re.compile(r"\((\w+), (.*), (\w+)\)")
_ONNX_TYPES = {
    "float": "float32",
    "double": "float64",
    "float8e4m3fn": "float8_e4m3fn",
    "float8e5m2": "float8_e5m2",
}
# These make a tensor, so the type of their input says nothing.
_ONNX_MAKERS = ("ConstantOfShape", "EyeLike")


def read(source: str) -> list[Registration]:
    from opvet import backends

    name = require_known("live registry", source.removeprefix(PREFIX), FRAMEWORKS)
    with warnings.catch_warnings(action="ignore"):
        backends.load(name)
    try:
        return list((_paddle if name == "paddle" else _onnx)(source))
    except (AttributeError, ImportError) as error:
        raise UsageError(f"this version of {name} does not list its kernels: {error}") from error


def _paddle(source: str) -> Iterator[Registration]:
    import paddle

    listing = paddle.base.core._get_registered_phi_kernels  # type: ignore[attr-defined]
    for name, keys in sorted({**listing("structure"), **listing("function")}.items()):
        for key in sorted(keys):
            if not (parts := _PADDLE_KEY.fullmatch(key)):
                raise UsageError(f'{source}: cannot read the key "{key}" of {name}')
            device, layout, dtype = parts[1].lower(), parts[2], parts[3]
            claim = StatedClaim(name, "string" if dtype == "pstring" else dtype, source)
            device = "gpu" if device == "gpudnn" else device
            yield Registration(claim, device, "paddle", layout == "STRIDED", tree=source)


def _onnx(source: str) -> Iterator[Registration]:
    from onnxruntime.capi._pybind_state import get_all_opkernel_def

    from opvet.backends.onnx.runtime import short_name

    kernels = sorted(get_all_opkernel_def(), key=lambda each: -each.version_range[1])
    newest: dict[tuple[str, str], int] = {}
    for kernel in kernels:
        name = ".".join(filter(None, [kernel.domain, kernel.op_name]))
        last, types = kernel.version_range[1], kernel.type_constraints
        # Kernels for older opsets may take other types, and the checks use the newest.
        if newest.setdefault((name, kernel.provider), last) != last or not types:
            continue
        leading = "T2" if name in _ONNX_MAKERS else "T" if "T" in types else min(types)
        for text in types.get(leading, ()):
            if found := re.fullmatch(r"tensor\((\w+)\)", text):
                claim = StatedClaim(name, _ONNX_TYPES.get(found[1], found[1]), source)
                yield Registration(claim, short_name(kernel.provider), "onnx", tree=source)
