"""The graphs of PyTorch's own operators, kept between runs as the code that FX generates."""

import functools
import marshal
import pickle
import zlib
from collections.abc import Callable, Iterator
from types import CodeType, FunctionType, SimpleNamespace
from typing import Any

import torch
from torch.fx import GraphModule
from torch.fx.graph import _custom_builtins

from opvet.backends import cache
from opvet.backends.modes import Job, NotRun
from opvet.backends.torch.calls import packages

_GLOBALS = {name: builtin.obj for name, builtin in _custom_builtins.items()}


def kept(
    mode: str, job: Job, record: Callable[[Job], tuple[GraphModule, set[str]]]
) -> tuple[Callable[..., Any], set[str]]:
    """Give what `record` gives, a graph and its evidence, from an earlier run if there was one."""
    if not (job.operator and (store := _store())):
        return record(job)
    key = cache.digest([repr((mode, job.operator, job.signature)).encode(), *_tensors(job)])
    if entry := store.get(key):
        return _decode(pickle.loads(zlib.decompress(entry)))
    try:
        graph, ran = record(job)
    except NotRun as reason:
        # A reason that an error gave, such as a lack of memory, need not hold next time.
        if reason.__cause__ is None:
            store.put(key, zlib.compress(pickle.dumps(str(reason))))
        raise
    if encoded := _encode(graph):
        store.put(key, zlib.compress(pickle.dumps((*encoded, ran)), 1))
    return graph, ran


@functools.cache
def _store() -> cache.Store | None:
    folder = cache.folder("graphs", ("opvet", *packages()))
    return cache.Store(folder) if folder else None


def _tensors(job: Job) -> Iterator[bytes]:
    """With their values, as a size or a constant in a graph may come from those."""
    for each in (*job.inputs, *job.upstream.values()):
        yield repr((each.dtype, each.shape, each.stride(), each.storage_offset())).encode()
        dense = torch.empty(each.numel(), dtype=each.dtype)
        dense.view(each.shape).copy_(each)
        yield dense.view(torch.uint8).numpy().tobytes()


def _encode(graph: GraphModule) -> tuple[bytes, dict[str, Any]] | None:
    forward, nodes = type(graph).forward, graph.graph.nodes
    # Tracing draws random numbers too, so without it the cases would get other ones.
    if any(torch.Tag.nondeterministic_seeded in getattr(n.target, "tags", ()) for n in nodes):
        return None
    constants = {n.target: getattr(graph, n.target) for n in nodes if n.op == "get_attr"}
    names = set(forward.__code__.co_names)
    if names & (forward.__globals__.keys() - _GLOBALS.keys()) or "_in_spec" in names:
        return None
    return marshal.dumps(forward.__code__), constants


def _decode(
    entry: str | tuple[bytes, dict[str, Any], set[str]],
) -> tuple[Callable[..., Any], set[str]]:
    if isinstance(entry, str):
        raise NotRun(entry)
    code: CodeType = marshal.loads(entry[0])
    return functools.partial(FunctionType(code, _GLOBALS), SimpleNamespace(**entry[1])), entry[2]
