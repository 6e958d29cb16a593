"""What frameworks call each kind of card."""

_NAMES = {
    "cuda": {"": "cuda", "paddle": "gpu", "ONNX Runtime's other provider": "tensorrt"},
    "hip": {
        "": "cuda",
        "paddle": "gpu",
        "jax": "rocm",
        "onnx": "migraphx",
        "Hygon's plugins": "dcu",
    },
    "intel": {"": "xpu"},
    "kunlun": {"": "xpu"},
    "ascend": {"": "npu"},
}
"""By kind, then by who uses the name, with "" for every other backend. Other kinds keep theirs."""


def framework_name(kind: str, backend: str) -> str:
    """Return what to give a backend's --device for this kind of card."""
    names = _NAMES.get(kind, {"": kind})
    return names.get(backend, names[""])


def card_kinds(device: str) -> list[str]:
    """Return the kinds of card that a framework's device, such as "cuda:1", may be."""
    name = device.partition(":")[0]
    return [kind for kind, names in _NAMES.items() if name in names.values()] or [name]


def canonical_device(device: str) -> str:
    """Return the name under which claims about a device are compared: "gpu" for CUDA and HIP."""
    name = device.partition(":")[0].lower().removesuffix("executionprovider")
    return "gpu" if "hip" in card_kinds(name) else name
