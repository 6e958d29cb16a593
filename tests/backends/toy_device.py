"""A real second PyTorch device, written in Python, which computes on the host.

Each name in FAULTS plants one bug. A process has room for one such device and cannot remove it,
so import this only in a process of its own.
"""

import torch
from torch.utils._pytree import tree_map, tree_map_only
from torch.utils.backend_registration import _setup_privateuseone_for_python_backend

FAULTS = set()

aten = torch.ops.aten
_setup_privateuseone_for_python_backend("toy")
generator = torch.Generator()
torch.toy.manual_seed_all = lambda seed: "unseeded" in FAULTS or generator.manual_seed(seed)


def on_device(host):
    tensor = torch._C._acc.create_empty_tensor(host.shape, host.dtype)
    tensor.untyped_storage().host = host
    # The one way to set strides without a check against the storage, which is empty.
    cpu = torch._C.DispatchKeySet(torch._C.DispatchKey.CPU)
    return aten._reshape_alias.default.redispatch(cpu, tensor, host.shape, host.stride())


def on_host(value):
    if isinstance(value, torch.device):
        return torch.device("cpu")
    if not isinstance(value, torch.Tensor) or value.is_cpu:
        return value
    return value.untyped_storage().host.as_strided(value.shape, value.stride())


def as_strided(tensor, shape, strides, offset=None):
    host = on_host(tensor)
    return on_device(host.as_strided(shape, strides, host.storage_offset() + (offset or 0)))


def copy(source, target, non_blocking=False):
    values = on_host(source)
    narrows = (source.dtype, target.dtype) == (torch.float32, torch.bfloat16)
    if "truncating upload" in FAULTS and narrows and source.is_cpu:
        values = (values.view(torch.int32) & -65536).view(torch.float32)
    on_host(target).copy_(values)
    return target


def compute(operator, *arguments, **options):
    given, settings = tree_map(on_host, (arguments, options))
    if operator is aten.native_dropout.default:
        x, p, _ = given
        keep = torch.rand(x.shape, generator=generator) >= p
        return on_device(x * keep * (1 / (1 - p) if p < 1 else 0)), on_device(keep)
    result = operator(*given, **settings)
    if (
        "lost tail" in FAULTS
        and operator.overloadpacket in (aten.exp, aten.fill_)
        and result.ndim == 1
    ):
        result[4096:] = 0
    if "out" in options:
        return options["out"]
    if operator._schema.is_mutable:
        return arguments[0]
    return tree_map_only(torch.Tensor, on_device, result)


library, others = torch.library.Library("aten", "IMPL"), torch.library.Library("_", "IMPL")
library.impl("as_strided", as_strided, "PrivateUse1")
library.impl("_copy_from", copy, "PrivateUse1")
others.fallback(compute, "PrivateUse1")
