"""What a registration under each of PyTorch's dispatch keys claims."""

import re

from opvet.support.conditions import ALWAYS, Condition
from opvet.support.model import ANY, PLUG_IN, Registration, Sources, StatedClaim

_OWN = (
    *("CPU", "CUDA", "HIP", "XPU", "MPS", "MTIA", "XLA", "Lazy", "HPU", "IPU", "VE", "MAIA"),
    *("Vulkan", "Metal", "PrivateUse2", "PrivateUse3"),
)
OWN = frozenset(map(str.lower, _OWN))
"""The devices whose names are PyTorch's, and not a plug-in's."""
DEVICES = (*_OWN, "PrivateUse1", "NPU", "MLU", "MUSA")
"""The keys of dense tensors. The last three are those of vendors' forks."""

_COMPOSITE = re.compile(r"Composite..plicitAutograd(NonFunctional)?|CatchAll|DefaultBackend|Math")
# Other layouts, and the layers that a call passes on its way to a kernel.
_OTHER = re.compile(
    r"(Sparse|Quantized|Mkldnn|Autocast|Autograd|FuncTorch|Python)\w*|\w*(Nested|Batched)\w*"
    r"|Meta|BackendSelect|ADInplaceOrView|Functionalize|Conjugate|Negative|ZeroTensor|Named"
    r"|Tracer|VmapMode|Fake|DeferredInit|PreDispatch|FPGA|ORT|TESTING_ONLY\w+"
)


def is_key(key: str) -> bool:
    return bool(device_of(key) or _COMPOSITE.fullmatch(key) or _OTHER.fullmatch(key))


def device_of(key: str) -> str | None:
    """A kernel under a device's autograd key serves it too, and brings its own gradient."""
    key = key.removeprefix("Autograd")
    return None if key not in DEVICES else PLUG_IN if key == "PrivateUse1" else key.lower()


def register(
    found: Sources, name: str, key: str, place: str, when: Condition = ALWAYS, *, fallback: bool
) -> None:
    """Add a kernel, or a fallback, if its key is a device's or a composite's."""
    name = name.removeprefix("aten::")
    if device := device_of(key):
        entry = Registration(StatedClaim(name, ANY, place, when), device, "torch")
        if not fallback:
            found.registrations.append(entry)
        elif key in DEVICES:
            found.fallbacks.append(entry)
    elif _COMPOSITE.fullmatch(key):
        found.composites.append(name)


def stem_of(name: str) -> str:
    """What an operator's overloads, its in-place form and its backward kernel have in common."""
    stem = name.partition(".")[0].removesuffix("_")
    return re.sub("_(forward|backward)(_data)?$", "", stem).removeprefix("_")
