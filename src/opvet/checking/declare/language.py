"""Telling which language a reference is written in, by where its arguments end up."""

import operator
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, NoReturn

import numpy as np

from opvet import backends
from opvet.checking.cases.case import Problem
from opvet.dtypes import Array
from opvet.oracle import as_outputs
from opvet.oracle.frontends import LANGUAGES, NUMPY, Language, imported

_BINARY = "add sub mul truediv floordiv mod pow matmul and or xor lshift rshift"
_OTHERS = "lt le gt ge eq ne neg pos abs invert getitem setitem len bool int float index"
# NumPy calls these for `table * x`, which any language may say.
_OPERATORS = {np.add, np.subtract, np.multiply, np.divide, np.power, np.matmul, np.bitwise_and}
_OPERATORS |= {np.less, np.less_equal, np.greater, np.greater_equal, np.equal, np.not_equal}
_BESIDES_NUMPY = [language for language in LANGUAGES if language is not NUMPY]
_QUERIES = {np.shape, np.ndim, np.size, np.result_type, np.iscomplexobj}


def language_of(function: Callable[..., Any], problem: Problem, backend: str) -> Language:
    """The first library that the function hands an argument to, or whose method it asks for.

    Operators and common methods show nothing. A function of those alone is in the language of the
    kernel's backend, unless that one's arrays refuse it.
    """
    seen = _Seen()

    def call(*arrays: Any) -> Any:
        return function(*arrays, **problem.spec.attributes)

    try:
        # NumPy has no quick product in float16.
        wide = (v.astype(np.float32 if v.dtype == np.float16 else v.dtype) for v in problem.inputs)
        with np.errstate(all="ignore"):
            results = as_outputs(call(*(_StandIn(values, seen) for values in wide)))
    except (_Shown, Exception):
        results = None
    if language := seen.language or next(filter(None, map(_owner, results or ())), None):
        return language
    likely = sorted(imported(), key=lambda each: (each is not seen.hint, each.package != backend))

    def takes(language: Language) -> bool:
        return results is not None if language is NUMPY else _runs(call, problem, language)

    return next(filter(takes, likely), likely[0])


def _owner(value: Any) -> Language | None:
    return next((each for each in _BESIDES_NUMPY if each.defines(value)), None)


def _runs(call: Callable[..., Any], problem: Problem, language: Language) -> bool:
    backend = backends.load(language.package)
    with suppress(Exception), backend.checking("cpu", 0):
        pairs = zip(problem.inputs, problem.dtypes, strict=True)
        call(
            *(backend.upload(dtype.encode(values.copy()), dtype, "cpu") for values, dtype in pairs)
        )
        return True
    return False


class _Shown(BaseException):
    """Ends the call. It is no `Exception`, so that the reference does not catch it."""


@dataclass
class _Seen:
    language: Language | None = None
    hint: Language | None = None
    """One that had only integers, or gave a constant. A reference in another may use it so."""

    def shows(self, language: Language) -> NoReturn:
        self.language = self.language or language
        raise _Shown


class _StandIn:
    """Behaves as a NumPy array until it meets something that only one library does."""

    def __init__(self, values: Array, seen: _Seen) -> None:
        self._values, self._seen = values, seen

    def _call(self, function: Callable[..., Any], *arguments: Any, **options: Any) -> Any:
        return self._wrapped(function(*self._plain(arguments), **self._plain(options)))

    def _plain(self, given: Any) -> Any:
        if type(given) is dict:
            return {name: self._plain(each) for name, each in given.items()}
        if type(given) in (tuple, list):
            return type(given)(map(self._plain, given))
        if language := _owner(given):
            self._seen.hint = language
            return given if callable(given) else np.asarray(given)
        return given._values if isinstance(given, _StandIn) else given

    def _wrapped(self, result: Any) -> Any:
        if type(result) in (tuple, list):
            return type(result)(map(self._wrapped, result))
        is_array = isinstance(result, np.ndarray | np.generic)
        return _StandIn(np.asarray(result), self._seen) if is_array else result

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        if hasattr(np.ndarray, name):
            found = getattr(self._values, name)
            if callable(found):
                return lambda *arguments, **options: self._call(found, *arguments, **options)
            return self._wrapped(found)
        owners = [each for each in imported() if each.arrays_have(name)]
        if len(owners) == 1:
            self._seen.shows(owners[0])
        raise AttributeError(name)

    def __iter__(self) -> Iterator[Any]:
        return map(self._wrapped, self._values)

    def _in_numpy(self, *arguments: Any) -> None:
        given = (each for each in as_outputs(arguments) if isinstance(each, _StandIn))
        if any(each._values.dtype.kind in "fc" for each in given):
            self._seen.shows(NUMPY)
        self._seen.hint = self._seen.hint or NUMPY

    def __array__(self, dtype: Any = None, copy: Any = None) -> Array:
        self._in_numpy(self)
        return np.asarray(self._values, dtype)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        if not (ufunc in _OPERATORS and isinstance(inputs[0], np.ndarray | np.generic)):
            self._in_numpy(inputs)
        return self._call(getattr(ufunc, method), *inputs, **options)

    def __array_function__(self, function: Any, types: Any, arguments: Any, options: Any) -> Any:
        if function not in _QUERIES:
            self._in_numpy(arguments, options)
        return self._call(function, *arguments, **options)


def _delegate(name: str) -> Callable[..., Any]:
    method = operator.attrgetter(name)
    return lambda self, *others: self._call(method(self._values), *others)


def _protocol(language: Language) -> property:
    """A library that merely looks for its method has been handed the array."""
    return property(lambda self: self._seen.shows(language))


for _name in (*_OTHERS.split(), *(side + n for n in _BINARY.split() for side in ("", "r"))):
    setattr(_StandIn, f"__{_name}__", _delegate(f"__{_name}__"))
for _language in _BESIDES_NUMPY:
    setattr(_StandIn, _language.protocol, _protocol(_language))
