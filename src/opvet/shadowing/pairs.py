"""Calls whose reference a user must give, and those that the dispatcher never sees."""

import functools
import math
import re
import runpy
import threading
from collections.abc import Callable, Hashable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from opvet.checking.calls.examine import Standard, Verdict, computing_dtype, problem_of, weigh
from opvet.checking.calls.template import Template
from opvet.checking.cases.case import NoCase
from opvet.checking.compare.findings import describe_error
from opvet.checking.declare.arguments import KeyOrders, filled, flatten
from opvet.checking.declare.references import detect
from opvet.checking.declare.torch_modules import without_side_effects
from opvet.checking.execute.outcome import WHOLE, HostTensor
from opvet.dtypes import Array, DType, as_dtype
from opvet.errors import UsageError
from opvet.oracle import as_outputs
from opvet.oracle.frontends.aten.arguments import leaves
from opvet.shadowing import tensors
from opvet.shadowing.imports import when_imported
from opvet.shadowing.session import Session

UNPAIRED = "it has no reference; pair it with one"
_HIDDEN = "its kernels do not pass the dispatcher; pair its module with a reference"

Function = Callable[..., Any]


def load_references(path: str) -> Mapping[Any, Function]:
    try:
        references = runpy.run_path(path).get("REFERENCES")
    except (Exception, SystemExit) as error:
        raise UsageError(f"{path}: {describe_error(error)}") from error
    if not isinstance(references, Mapping):
        raise UsageError(f"{path} has no REFERENCES", 'add REFERENCES = {"mylib::scale": function}')
    return references


def _name_of(key: Any) -> str:
    """Of an operator, a module's class or a Triton kernel."""
    if isinstance(key, str):
        return key.partition(".")[0].removeprefix("aten::") if "::" in key else key
    for attribute in ("_qualified_op_name", "_qualname", "_name"):
        if isinstance(name := getattr(key, attribute, None), str) and "::" in name:
            return _name_of(name)
    while hasattr(key, "fn"):
        key = key.fn
    if not hasattr(key, "__name__"):
        raise UsageError(
            f"cannot pair {key!r}: give an operator, a class, a Triton kernel or a name"
        )
    return str(key.__name__)


class Pairs:
    def __init__(self, session: Session, references: Mapping[Any, Function]) -> None:
        self._session = session
        self._references = {_name_of(key): function for key, function in references.items()}
        for name, function in self._references.items():
            if not callable(function):
                raise UsageError(f"the reference for {name} is not callable")
        session.log.progress.unused = list(self._references)

    def reference_for(self, name: str) -> Function | None:
        if name in (unused := self._session.log.progress.unused):
            unused.remove(name)
        return self._references.get(name)

    def examine_operator(
        self,
        reference: Function,
        template: Template,
        inputs: Sequence[Array],
        dtypes: Sequence[DType],
        got: Sequence[HostTensor | None],
        standard: Standard,
    ) -> Verdict:
        def function(*given: Any) -> list[Any]:
            positional, keywords = template.split(template.named(given, on_cpu=True))
            returned = as_outputs(reference(*positional, **keywords))
            written = [given[position] for position in template.positions(template.facts.written)]
            return [each for each in returned if not any(each is w for w in written)] + written

        return _examine(
            function, inputs, dtypes, list(filter(None, got)), template.device, standard
        )

    def install(self, stack: ExitStack) -> None:
        """Wrap the ways around the dispatcher, each once the program has imported it."""

        def wrap(kind: type, method: str, wrapper: Function) -> None:
            usual = getattr(kind, method)

            @functools.wraps(usual)
            def wrapped(owner: Any, *args: Any, **kwargs: Any) -> Any:
                if torch.compiler.is_compiling() or self._session.judge == threading.get_ident():
                    return usual(owner, *args, **kwargs)
                return wrapper(owner, functools.partial(usual, owner), args, kwargs)

            setattr(kind, method, wrapped)
            stack.callback(setattr, kind, method, usual)

        def wrap_later(path: str, method: str, wrapper: Function) -> None:
            home, _, kind = path.rpartition(".")
            stack.enter_context(
                when_imported(home, lambda module: wrap(getattr(module, kind), method, wrapper))
            )

        wrap_later("triton.runtime.jit.JITFunction", "run", self._launch)
        wrap_later("triton.runtime.interpreter.InterpretedFunction", "run", self._launch)
        wrap_later("torch._inductor.output_code.CompiledFxGraph", "__call__", self._region)
        if any("::" not in name for name in self._references):
            wrap(nn.Module, "__call__", self._module)

    def _region(self, _: Any, run: Function, args: Any, kwargs: Any) -> Any:
        where = self._session.places.where(0)
        name = re.sub(r"\W+", "_", where.source.rpartition("/")[2].replace(".py:", ":")) or "region"
        return self.unseen(f"compiled::{name}", run, args, kwargs)

    def unseen(self, name: str, run: Function, args: Any, kwargs: Any, doubt: str = _HIDDEN) -> Any:
        """Count a call that cannot be judged."""
        if self._session.active:
            given = {"inputs": leaves((args, kwargs), Tensor)[:8]}
            entry = self._count(name, given).entry
            if entry.call.count == 1:
                entry.doubt = doubt
                self._session.tell(entry)
        return run(*args, **kwargs)

    def _count(self, name: str, named: Mapping[str, Any]) -> Any:
        session = self._session
        shapes = (
            (t.shape, t.dtype, t.device) for t in leaves(dict(named), Tensor) if not t.is_nested
        )
        key: Hashable = name, session.places.pass_(), *shapes
        distinct = session.distinct.get(key) or session.find(key, name, "default", named)
        session.calls, distinct.entry.call.count = session.calls + 1, distinct.entry.call.count + 1
        return distinct

    def _launch(self, kernel: Any, run: Function, args: Any, kwargs: Any) -> Any:
        name = _name_of(kernel)
        if kwargs.get("warmup"):
            return run(*args, **kwargs)
        if not (reference := self.reference_for(name)):
            return self.unseen(f"triton::{name}", run, args, kwargs, UNPAIRED)
        named = dict(zip(kernel.arg_names, args, strict=False))
        named |= {key: value for key, value in kwargs.items() if key in kernel.arg_names}

        def function(arguments: dict[str, Any]) -> Any:
            reference(*(arguments[key] for key in kernel.arg_names if key in arguments))
            return [each for each in arguments.values() if hasattr(each, "shape")]

        def results(_: Any) -> list[Tensor]:
            return leaves(named, Tensor)

        return self._paired(
            f"triton::{name}", named, function, lambda: run(*args, **kwargs), results
        )

    def _module(self, module: nn.Module, run: Function, args: Any, kwargs: Any) -> Any:
        # What torch.compile returns holds the module that the user wrote.
        module = getattr(module, "_orig_mod", module)
        names = (kind.__name__ for kind in type(module).__mro__)
        name = next((each for each in names if each in self._references), None)
        if not (name and (reference := self.reference_for(name))):
            return run(*args, **kwargs)
        orders = KeyOrders()
        bound = (
            reference if isinstance(reference, nn.Module) else functools.partial(reference, module)
        )

        def function(arguments: dict[str, Any]) -> Any:
            return without_side_effects(bound)(*arguments["args"], **arguments["kwargs"])

        def results(returned: Any) -> list[Tensor]:
            return [
                each for each in as_outputs(orders.applied(returned)) if isinstance(each, Tensor)
            ]

        named = {"args": list(args), "kwargs": dict(kwargs)}
        call = functools.partial(run, *args, **kwargs)
        return self._paired(f"module::{name}", named, orders.noting(function), call, results)

    def _paired(
        self, name: str, named: dict[str, Any], function: Function, run: Function, results: Function
    ) -> Any:
        """`function` is the reference on `named`, and `results` lists what `run` returned."""
        session, given = self._session, leaves(named, Tensor)
        if not session.active:
            return run()
        distinct = self._count(name, {"inputs": given})
        entry, inputs = distinct.entry, None
        if entry.call.count < distinct.due:
            return run()
        with session.judging(entry):
            arrangement = flatten({"all": named}, lambda value: isinstance(value, Tensor))[0]
            inputs = list(map(tensors.values_of, given))
        returned = run()
        with session.judging(entry):
            distinct.due = math.inf
            if inputs is not None:
                verdict = _examine(
                    lambda *copies: function(filled(arrangement.template[0], copies)),
                    inputs,
                    [as_dtype(each.dtype) for each in given],
                    list(map(tensors.on_host, results(returned))),
                    entry.call.device,
                    session.standard(entry),
                )
                session.conclude(distinct, verdict, {"inputs": given}, inputs)
        session.tell(entry)
        return returned


def _examine(
    function: Function,
    inputs: Sequence[Array],
    dtypes: Sequence[DType],
    got: Sequence[HostTensor],
    device: str,
    standard: Standard,
) -> Verdict:
    problem = problem_of(inputs, dtypes, standard.role)
    made = [(each.dtype, each.pieces[WHOLE].ndim) for each in got if each.dtype]
    dtype = computing_dtype([*zip(dtypes, (each.ndim for each in inputs), strict=True), *made])
    demands: Any = {
        "properties": standard.properties(None, device, dtype),
        "strict": standard.strict,
    }
    with np.errstate(all="ignore"):
        try:
            expected = detect(function, problem, dtype, "torch", device, **demands)
        except (UsageError, NoCase) as error:
            return Verdict(doubt=" ".join(str(error).split()))
        # A large answer reads the results slice by slice.
        got = [replace(each, read=each.pieces[WHOLE].__getitem__) for each in got]
        return weigh(expected, got, False, standard.measures)
