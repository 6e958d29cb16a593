"""A real second PyTorch device, `toy`, which computes on the host and behaves like a GPU.

With this folder on PYTHONPATH, `import torch` installs it, as it does a vendor's plug-in. A process
has room for one such device and cannot remove it.

TRAITS starts as the words of TOY_DEVICE, by default `h100`:

- a chip's name: its tensor cores, cuBLAS's and cuDNN's switches, and atomics in the half type
- `fast-exp`, `flush-subnormals`: as in Triton's kernels
- `no-float64`: as on MPS
- `lost-tail`, `truncating-upload`, `unseeded`: planted bugs

After an invalid index, or a call of `fault`, every use of the device raises.
"""

import functools
import os
import re
import weakref
from types import SimpleNamespace

import gpu_arithmetic as gpu
import torch
from torch.utils._pytree import tree_leaves, tree_map, tree_map_only
from torch.utils.backend_registration import _setup_privateuseone_for_python_backend

TRAITS = set(os.environ.get("TOY_DEVICE", "h100").split())
state = SimpleNamespace(error=None, current=0, libraries=[])
generator = torch.Generator()

aten = torch.ops.aten
CPU = torch._C.DispatchKeySet(torch._C.DispatchKey.CPU)
HALVES = {torch.float16: "fp16", torch.bfloat16: "bf16"}
MOST_PRODUCTS = 1 << 23


def fault(text="an illegal memory access was encountered"):
    """As on a GPU, the call that is at fault returns, and the next one raises."""
    state.error = f"toy error: {text}"


def chip():
    return next(iter(TRAITS & set(gpu.TENSOR_CORES)), None)


def on_device(host):
    """The storage points at the host's, so that views, offsets and data_ptr are real."""
    if "no-float64" in TRAITS and host.dtype in (torch.float64, torch.complex128):
        raise TypeError("Cannot convert a toy Tensor to float64 dtype, as it doesn't support that")
    memory = host.untyped_storage()
    storage = memory.twin() if hasattr(memory, "twin") else None
    if storage is None or storage.nbytes() != memory.nbytes():
        place = memory.data_ptr(), torch.device("toy:0"), memory.nbytes()
        storage = torch._C._construct_storage_from_data_pointer(*place)
        storage.host, memory.twin = memory, weakref.ref(storage)
    return pointed(torch._C._acc.create_empty_tensor((0,), host.dtype), storage, host)


def pointed(tensor, storage, like):
    geometry = like.storage_offset(), like.shape, like.stride()
    aten.set_.source_Storage_storage_offset.redispatch(CPU, tensor, storage, *geometry)
    torch._C._set_conj(tensor, like.is_conj())
    torch._C._set_neg(tensor, like.is_neg())
    return tensor


def on_host(value):
    if isinstance(value, torch.device):
        return torch.device("cpu")
    if isinstance(value, torch.UntypedStorage):
        return getattr(value, "host", value)
    if not isinstance(value, torch.Tensor) or value.is_cpu:
        return value
    return pointed(torch.empty(0, dtype=value.dtype), value.untyped_storage().host, value)


def product(a, b):
    """Give None where the GPU's result is as good as the CPU's, or too slow to work out."""
    if a.numel() * b.shape[-1] > MOST_PRODUCTS:
        return None
    switches = torch.backends.cuda.matmul
    if a.dtype is torch.float32 and switches.fp32_precision == "tf32":
        return gpu.tensor_core(gpu.tf32(a), gpu.tf32(b), chip())
    if a.dtype not in HALVES:
        return None
    reduced = getattr(switches, f"allow_{HALVES[a.dtype]}_reduced_precision_reduction")
    if reduced and a.shape[-1] >= 1024:
        return gpu.split_k(a, b, 4, lambda a, b: gpu.tensor_core(a, b, chip()))
    return gpu.tensor_core(a, b, chip()).to(a.dtype)


def like_a_gpu(operator, given, settings):
    """Give None for an operator that is left to the CPU."""
    name, x = operator.__name__.removesuffix(".out").removesuffix(".default"), given and given[0]
    if name in ("mm", "bmm") and chip():
        return product(*given)
    if name == "scatter_add" and chip() and x.dtype in HALVES:
        return gpu.atomic_scatter_add(*given)
    if name == "convolution_overrideable":
        if (
            chip()
            and x.dtype is torch.float32
            and torch.backends.cudnn.conv.fp32_precision == "tf32"
        ):
            given = gpu.tf32(x), gpu.tf32(given[1]), *given[2:]
        return aten.convolution(*given)
    if name == "convolution_backward_overrideable":
        bias = [given[0].shape[1]]
        gradients = aten.convolution_backward(*given[:3], bias, *given[3:])
        return tuple(x.new_empty(0) if each is None else each for each in gradients)
    if name in FAST and "fast-exp" in TRAITS and x.dtype in (*HALVES, torch.float32):
        return FAST[name](x.float()).to(x.dtype)
    if name in FLUSHING and "flush-subnormals" in TRAITS and x.dtype.is_floating_point:
        return gpu.flushed(getattr(torch, name)(gpu.flushed(x)))
    if name == "native_dropout":
        p = given[1]
        keep = torch.rand(x.shape, generator=generator) >= p
        return x * keep * (1 / (1 - p) if p < 1 else 0), keep
    return None


FAST = {
    "exp": lambda x: gpu.fast_exp(x),
    "sigmoid": lambda x: 1 / (1 + gpu.fast_exp(-x)),
    "silu": lambda x: x / (1 + gpu.fast_exp(-x)),
}
FLUSHING = ("floor", "ceil", "sqrt", "rsqrt", "exp2")


def compute(operator, *arguments, **options):
    if state.error:
        raise RuntimeError(state.error)
    tensors = [each for each in tree_leaves((arguments, options)) if isinstance(each, torch.Tensor)]
    if any(each.is_cpu and each.ndim and each.is_floating_point() for each in tensors):
        raise RuntimeError("Expected all tensors to be on the same device, but found toy:0 and cpu")
    hosts = {id(each): on_host(each) for each in tensors}
    given, settings = tree_map(lambda x: hosts.get(id(x), on_host(x)), (arguments, options))
    try:
        result = like_a_gpu(operator, given, settings)
        if result is None:
            # The dispatcher hands over a number where it was given one wrapped as a tensor.
            pairs = zip(operator._schema.arguments, given, strict=False)
            wrapped = any(str(a.type) == "Tensor" and not torch.is_tensor(x) for a, x in pairs)
            result = (operator.overloadpacket if wrapped else operator)(*given, **settings)
        elif "out" in settings:
            result = settings["out"].resize_(result.shape).copy_(result)
    except (IndexError, RuntimeError) as error:
        if not re.search(r"(index|target).* out of (bounds|range)", str(error), re.I):
            raise
        fault("device-side assert triggered")
        raise RuntimeError(state.error) from None
    loses = "lost-tail" in TRAITS and operator.overloadpacket in (aten.exp, aten.fill_)
    if loses and result.ndim == 1:
        result[4096:] = 0
    mine = {}
    for tensor in tensors if operator._schema.is_mutable else ():
        # It may have been resized, which moves its memory.
        if not tensor.is_cpu:
            host = hosts[id(tensor)]
            mine[id(host)] = pointed(tensor, on_device(host).untyped_storage(), host)
    return tree_map_only(
        torch.Tensor, lambda x: mine[id(x)] if id(x) in mine else on_device(x), result
    )


def copy(source, target, non_blocking=False):
    if state.error:
        raise RuntimeError(state.error)
    values = on_host(source)
    narrows = (source.dtype, target.dtype) == (torch.float32, torch.bfloat16)
    if "truncating-upload" in TRAITS and narrows and source.is_cpu:
        values = (values.view(torch.int32) & -65536).view(torch.float32)
    on_host(target).copy_(values)
    return target


def install():
    _setup_privateuseone_for_python_backend("toy")
    module = torch.toy
    module.manual_seed_all = lambda seed: "unseeded" in TRAITS or generator.manual_seed(seed)
    module.get_device_name = lambda device: f"Toy {(chip() or 'device').upper()}"
    module.current_device = lambda: state.current
    module.set_device = lambda index: setattr(state, "current", index)
    module.get_amp_supported_dtype = lambda: list(HALVES)
    state.libraries = own, others = [torch.library.Library(name, "IMPL") for name in ("aten", "_")]
    own.impl("_copy_from", copy, "PrivateUse1")
    for key in ("Conjugate", "Negative"):
        # These would resolve the bit by a copy, and so come back here without end.
        own.impl("_copy_from", torch.library.fallthrough_kernel, key)
    for name in ("convolution_overrideable", "convolution_backward_overrideable"):
        own.impl(name, functools.partial(compute, getattr(aten, name).default), "PrivateUse1")
    others.fallback(compute, "PrivateUse1")
