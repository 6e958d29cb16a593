"""Building the C++ kernels of many graphs, with both passes, in one run of the compiler.

Inductor starts the compiler for each kernel, which then spends three quarters of its time on
headers and Python bindings. The kernels' source and optimisation flags stay Inductor's.
"""

import ctypes
import functools
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any, ClassVar
from unittest import mock

from torch._functorch import config as functorch_config
from torch._inductor.async_compile import AsyncCompile
from torch._inductor.codecache import CppCodeCache, CppPythonBindingsCodeCache
from torch._inductor.cpp_builder import is_gcc
from torch._inductor.exc import CppCompileError

_NUMBERS = {"int64_t": ctypes.c_int64, "uintptr_t": ctypes.c_size_t, "float": ctypes.c_float}
# A kernel throws on an index that is out of range, which must not unwind into ctypes.
_ENTRY = """
#define kernel kernel_{number}
{source}
#undef kernel
extern "C" const char* call_{number}(void** arguments) {{
    static std::string message;
    try {{ kernel_{number}({arguments}); }}
    catch (const std::exception& error) {{ return (message = error.what()).c_str(); }}
    return nullptr;
}}
"""
_Kernel = tuple[str, tuple[str, ...]]
"""Its source, and the types of its arguments."""


class _PlainLibrary(CppCodeCache):
    cache: dict[str, Any] = {}
    cpp_compile_command_flags = CppPythonBindingsCodeCache.cpp_compile_command_flags
    _get_uncompiled_header: Any = CppPythonBindingsCodeCache._get_uncompiled_header


class _Unbuilt(Exception):
    """A kernel was called while others are still to be gathered."""


class _Library:
    """Gathers a graph's kernels. The first call builds them, with those of all that wait."""

    gathering = False
    waiting: ClassVar[list["_Library"]] = []

    def __init__(self) -> None:
        self._kernels: set[_Kernel] = set()
        self._entries: dict[_Kernel, Any] = {}

    def add(self, types: Sequence[str], source: str) -> Callable[..., None]:
        kernel = source, tuple(each.replace("const ", "") for each in types)
        self._kernels.add(kernel)
        return functools.partial(self._call, kernel)

    def _call(self, kernel: _Kernel, *arguments: Any) -> None:
        if kernel not in self._entries:
            self._build()
        values: list[Any] = [
            ctypes.c_void_p(each.data_ptr()) if kind.endswith("*") else _NUMBERS[kind](each)
            for kind, each in zip(kernel[1], arguments, strict=True)
        ]
        addresses = (ctypes.c_void_p * len(values))(*map(ctypes.addressof, values))
        if (message := self._entries[kernel](addresses)) is not None:
            raise RuntimeError(message.decode(errors="replace"))

    def _build(self) -> None:
        if self.gathering:
            self.waiting.append(self)
            raise _Unbuilt
        together = {self, *self.waiting}
        self.waiting.clear()
        try:
            entries = _compile({k for each in together for k in each._kernels - {*each._entries}})
        except CppCompileError:
            if len(together) == 1:
                raise
            # The fault may be another graph's.
            self._build()
        else:
            for each in together:
                each._entries |= entries


def _compile(kernels: set[_Kernel]) -> dict[_Kernel, Any]:
    numbered = list(enumerate(sorted(kernels)))
    code = "".join(
        _ENTRY.format(
            number=number,
            source=source,
            arguments=", ".join(f"*({kind}*)arguments[{i}]" for i, kind in enumerate(types)),
        )
        for number, (source, types) in numbered
    )
    # Debugging tables, warnings and GCC's collection of its garbage change no instruction.
    flags = ("-g0", "-w", *["--param=ggc-min-heapsize=1048576"] * is_gcc())
    library = _PlainLibrary.load(code, extra_flags=flags)
    entries = {kernel: getattr(library, f"call_{number}") for number, kernel in numbered}
    for entry in entries.values():
        entry.restype = ctypes.c_char_p
    return entries


@contextmanager
def until_a_kernel_is_needed() -> Iterator[None]:
    """Leave the block where the compiler would start, so that one run serves later graphs too."""
    with mock.patch.object(_Library, "gathering", True), suppress(_Unbuilt):
        yield


@contextmanager
def in_one_library() -> Iterator[None]:
    with (
        mock.patch.object(AsyncCompile, "cpp_pybinding", _Library().add),
        functorch_config.patch(force_non_lazy_backward_lowering=True),
    ):
        yield
