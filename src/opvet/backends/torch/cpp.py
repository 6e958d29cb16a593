"""Building the C++ kernels of both passes of a shared graph in one run of the compiler.

Inductor starts the compiler for each kernel, which then spends three quarters of its time on
headers and Python bindings. The kernels' source and optimisation flags stay Inductor's.
"""

import ctypes
import functools
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any
from unittest import mock

from torch._functorch import config as functorch_config
from torch._inductor.async_compile import AsyncCompile
from torch._inductor.codecache import CppCodeCache, CppPythonBindingsCodeCache
from torch._inductor.cpp_builder import is_gcc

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


class _Library:
    """Gathers kernels, and builds them when the first is called."""

    def __init__(self) -> None:
        self._waiting: set[_Kernel] = set()
        self._entries: dict[_Kernel, Any] = {}

    def add(self, types: Sequence[str], source: str) -> Callable[..., None]:
        kernel = source, tuple(each.replace("const ", "") for each in types)
        self._waiting.add(kernel)
        return functools.partial(self._call, kernel)

    def _call(self, kernel: _Kernel, *arguments: Any) -> None:
        if kernel not in self._entries:
            self._build(sorted(self._waiting - self._entries.keys()))
        values: list[Any] = [
            ctypes.c_void_p(each.data_ptr()) if kind.endswith("*") else _NUMBERS[kind](each)
            for kind, each in zip(kernel[1], arguments, strict=True)
        ]
        addresses = (ctypes.c_void_p * len(values))(*map(ctypes.addressof, values))
        if (message := self._entries[kernel](addresses)) is not None:
            raise RuntimeError(message.decode(errors="replace"))

    def _build(self, kernels: Sequence[_Kernel]) -> None:
        code = "".join(
            _ENTRY.format(
                number=number,
                source=source,
                arguments=", ".join(f"*({kind}*)arguments[{i}]" for i, kind in enumerate(types)),
            )
            for number, (source, types) in enumerate(kernels)
        )
        # Debugging tables, warnings and GCC's collection of its garbage change no instruction.
        flags = ("-g0", "-w", *["--param=ggc-min-heapsize=1048576"] * is_gcc())
        library = _PlainLibrary.load(code, extra_flags=flags)
        for number, kernel in enumerate(kernels):
            self._entries[kernel] = entry = getattr(library, f"call_{number}")
            entry.restype = ctypes.c_char_p


@contextmanager
def in_one_library() -> Iterator[None]:
    with (
        mock.patch.object(AsyncCompile, "cpp_pybinding", _Library().add),
        functorch_config.patch(force_non_lazy_backward_lowering=True),
    ):
        yield
