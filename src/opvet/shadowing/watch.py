"""The dispatch mode that sees every operator call. Most of them it only counts."""

import math
from collections.abc import Hashable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch._C import DispatchKey, _TorchDispatchModeKey
from torch._ops import HigherOrderOperator

from opvet.checking.calls import operators, runner
from opvet.checking.calls.chance import examine_random
from opvet.checking.calls.examine import examine
from opvet.checking.calls.ledger import Entry, signature
from opvet.checking.calls.operators import Facts, by_name, facts_of
from opvet.checking.calls.template import Template
from opvet.checking.calls.truth import has_rule
from opvet.checking.compare.findings import Finding, Kind, describe_error
from opvet.checking.workers import heartbeat
from opvet.dtypes import Array, as_dtype
from opvet.oracle.frontends.aten.arguments import leaves
from opvet.oracle.frontends.aten.recorder import QuickMode
from opvet.shadowing import tensors
from opvet.shadowing.log import NonFinite
from opvet.shadowing.pairs import UNPAIRED, Pairs
from opvet.shadowing.session import Distinct, Session
from opvet.shadowing.tensors import FINITE, NAN, finiteness

_TRACERS = (_TorchDispatchModeKey.FAKE, _TorchDispatchModeKey.PROXY)
_LAZY_BITS = (DispatchKey.Conjugate, DispatchKey.Negative, DispatchKey.ZeroTensor)
_FROM_FINITE = "finite inputs"
_other_modes = torch._C._len_torch_dispatch_stack


def key_of(value: Any, counts: bool = True) -> Any:
    """What makes calls distinct. A learning rate does not, but an exponent of 2 does."""
    if isinstance(value, Tensor):
        if value.layout is not torch.strided or value.is_nested:
            return value.layout, value.dtype, value.device
        return value.shape, value.stride(), value.dtype, value.device, value.storage_offset() > 0
    kind = type(value)
    if kind is list or kind is tuple:
        return tuple([key_of(each, counts) for each in value])
    if kind is float or (kind is int and not counts):
        return (kind, value) if -4 <= value <= 4 and value * 2 % 1 == 0 else kind
    return value if kind in _OPTIONS else kind


_OPTIONS = {int, bool, str, torch.dtype, torch.device, torch.layout, torch.memory_format}


class Watch(QuickMode):  # type: ignore[no-untyped-call]
    supports_higher_order_operators = True

    def __init__(self, session: Session, pairs: Pairs) -> None:
        super().__init__()
        self._session, self._pairs = session, pairs
        self._watching = session.settings.watch_nan
        self._operators: dict[Any, tuple[Facts, bool, bool]] = {}

    @classmethod
    def ignore_compile_internals(cls) -> bool:
        # Otherwise torch.compile would quietly run its functions eagerly.
        return True

    @contextmanager
    def in_this_thread(self) -> Iterator[None]:
        torch._C._push_on_torch_dispatch_stack(self)
        try:
            yield
        finally:
            torch._C._pop_torch_dispatch_stack(None)

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        session, kwargs = self._session, kwargs or {}
        if not session.active or (
            _other_modes() and any(map(torch._C._get_dispatch_mode, _TRACERS))
        ):
            return func(*args, **kwargs)
        if types and any(t.__torch_dispatch__ is not Tensor.__torch_dispatch__ for t in types):
            # A subclass, such as DTensor, comes back with the calls on its plain tensors.
            return NotImplemented
        if (known := self._operators.get(func)) is None:
            if isinstance(func, HigherOrderOperator):
                return self._pairs.unseen(f"higher_order::{func._name}", func, args, kwargs)
            counts = torch.Tag.pointwise not in func.tags and "fill" not in func.__name__
            known = self._operators[func] = facts_of(func), func._can_decompose(), counts
        facts, may_decompose, counts = known
        if may_decompose and operators.is_composite(func, device := _device(args)):
            # Without autograd, as in inference mode, nothing has taken it apart yet.
            with _as_if_alone(func, device), self.in_this_thread():
                return func._op_dk(DispatchKey.CompositeImplicitAutograd, *args, **kwargs)
        session.places.note_node()
        session.calls += 1
        if facts.computes:
            options = key_of([*kwargs.values()], counts) if kwargs else None
            key: Hashable = func, session.places.pass_(), key_of(args, counts), options
        else:
            first = args[0] if args and isinstance(args[0], Tensor) else None
            key = func, key_of([*kwargs.values()]) if first is None else (first.dtype, first.device)
        distinct = session.distinct.get(key) or session.find(
            key, facts.name, func._overloadname, by_name(func, args, kwargs)
        )
        call = distinct.entry.call
        call.count += 1
        if call.count >= distinct.due:
            return self._judged(distinct, func, args, kwargs)
        if distinct.watched and self._watching:
            return self._watched(distinct, func, args, kwargs)
        return _run(distinct, func, args, kwargs)

    def _watched(self, distinct: Distinct, func: Any, args: Any, kwargs: Any) -> Any:
        """Make a call, and see whether it is the first to make NaN or an infinity."""
        facts, before = self._operators[func][0], FINITE
        changeable = distinct.mixed or distinct.entry.call.device.startswith("cuda")
        if changeable and any(map(tensors.unreadable, leaves((args, kwargs), Tensor))):
            return _run(distinct, func, args, kwargs)
        if facts.written:
            named = dict(zip(facts.names, args, strict=False)) | kwargs
            read = [named.get(name) for name in facts.written if name not in facts.unread]
            before = max(map(finiteness, leaves(read)), default=FINITE)
        returned = _run(distinct, func, args, kwargs)
        if isinstance(returned, Tensor):
            after = finiteness(returned)
        else:
            # A forward kernel's further results may be padded, or hold -inf on purpose.
            several = isinstance(returned, list) or "backward" in facts.name
            made = leaves(returned)[: None if several else 1]
            written = leaves([named.get(name) for name in facts.written]) if facts.written else []
            after = max(map(finiteness, made + written), default=FINITE)
        if after > before:
            self._note_non_finite(
                distinct, func, by_name(func, args, kwargs), returned, before, after
            )
        return returned

    def _note_non_finite(
        self, distinct: Distinct, func: Any, named: Any, returned: Any, before: int, after: int
    ) -> None:
        session, facts, entry = self._session, facts_of(func), distinct.entry
        read = [v for k, v in named.items() if k not in facts.unread and k not in facts.written]
        before = max(before, *map(finiteness, leaves(read)), FINITE)
        known = session.log.progress.non_finite
        made = "NaN" if after == NAN else "an infinity"
        inputs = _FROM_FINITE if before == FINITE else "infinities"
        if after <= before or any((each.made, each.inputs) == (made, inputs) for each in known):
            return
        known.append(
            NonFinite(made, inputs, signature(entry.call), session.places.where(session.calls))
        )
        # An infinity may be harmless, as a masked logarithm is, so NaN is still sought.
        seen = {each.made for each in known} | {each.inputs for each in known}
        self._watching = not seen >= {"NaN", _FROM_FINITE}
        session.tell_progress()
        if not facts.written and entry.call.count < distinct.due < math.inf:
            # Its inputs are still there, so the judge can say whose fault this is.
            self._judged(distinct, func, (), named, returned)

    def _judged(
        self, distinct: Distinct, func: Any, args: Any, kwargs: Any, done: Any = None
    ) -> Any:
        """Make a call and judge it. `done` is what it returned, if it has been made."""
        session, entry, facts = self._session, distinct.entry, facts_of(func)
        named = by_name(func, args, kwargs)
        template, given = Template.of(func, named, entry.call.device)
        entry.computes = facts.computes and entry.call.device != "meta"
        obstacle = self._obstacle(template, given) if entry.computes else "it computes nothing"
        distinct.watched = not (obstacle or named.get("non_blocking"))
        lazy = any(each.is_complex() for each in given) or "linalg" in facts.name
        distinct.simple = not (facts.custom or lazy or distinct.mixed)
        inputs: list[Array | None] | None = None
        if not obstacle:
            with session.judging(entry):
                unread = template.positions(facts.unread)
                inputs = [
                    None if i in unread else tensors.values_of(t) for i, t in enumerate(given)
                ]
        elif obstacle is UNPAIRED:
            distinct.watched = not any(map(tensors.unreadable, given))
        if heartbeat.watched and entry.computes:
            heartbeat.note(f"in {signature(entry.call)}, {session.places.where(0)}")
        try:
            make = self._watched if distinct.watched and self._watching else _run
            returned = make(distinct, func, args, kwargs) if done is None else done
        except Exception as error:
            entry.doubt = f"it raised {describe_error(error)}"
            session.tell(entry)
            heartbeat.note("")
            raise
        with session.judging(entry):
            results = template.results(returned, given)
            made = leaves(results, Tensor)
            if not entry.call.results:
                session.completed(entry, given, made or leaves(returned, Tensor))
                entry.fell_back = operators.falls_back(func, entry.call.device)
            if made and not any(each.numel() for each in made):
                entry.computes, obstacle = False, "its results are empty"
            obstacle = obstacle or next(filter(None, map(tensors.unreadable, made)), "")
            if obstacle or inputs is None:
                entry.doubt = obstacle or entry.doubt
                distinct.watched &= obstacle is UNPAIRED
                distinct.due = entry.call.count * 2 if "captured" in obstacle else math.inf
            else:
                values = [
                    tensors.stand_in(t) if v is None else v
                    for t, v in zip(given, inputs, strict=True)
                ]
                template = replace(template, device=entry.call.device)
                self._conclude(distinct, template, named, given, values, results)
        session.tell(entry)
        heartbeat.note("")
        return returned

    def _obstacle(self, template: Template, given: Sequence[Tensor]) -> str:
        facts = template.facts
        if "c10d" in template.func.namespace:
            # Its tensors may still be on their way, so they are not even read.
            return "its result depends on other processes"
        if facts.custom and not (has_rule(template.func) or self._pairs.reference_for(facts.name)):
            return UNPAIRED
        return next(filter(None, map(tensors.unreadable, given)), "")

    def _conclude(
        self,
        distinct: Distinct,
        template: Template,
        named: Mapping[str, Any],
        given: Sequence[Tensor],
        inputs: Sequence[Array],
        results: Sequence[Tensor | None],
    ) -> None:
        session, entry, facts = self._session, distinct.entry, template.facts
        if named.get("non_blocking") and template.device != "cpu":
            getattr(torch, torch.device(template.device).type).synchronize()
        got = [None if each is None else tensors.on_host(each) for each in results]
        dtypes, standard = [as_dtype(each.dtype) for each in given], session.standard(entry)
        if paired := self._pairs.reference_for(facts.name):
            verdict = self._pairs.examine_operator(paired, template, inputs, dtypes, got, standard)
        else:
            judge = examine_random if facts.random else examine
            verdict = judge(template, inputs, dtypes, got, standard)
        verdict.settled |= len(template.positions(facts.unread)) == len(given)
        if not (verdict.findings or verdict.doubt):
            verdict.findings = _overwritten(template, given, inputs)
        if entry.call.dtype != "none":
            usual = standard.properties(facts.family, template.device, as_dtype(entry.call.dtype))
            entry.arithmetic = [name for name in usual if name != "fast-exp"]
        layouts = list(map(tensors.described, given))

        def explain(entry: Entry, scripts: Path) -> None:
            entry.remarks += runner.where_registered(template.func, template.device)
            if not (paired or facts.random):
                runner.explain_call(
                    entry, template, inputs, dtypes, layouts, verdict, standard, scripts
                )

        session.conclude(distinct, verdict, named, inputs, explain)


def _overwritten(
    template: Template, given: Sequence[Tensor], inputs: Sequence[Array]
) -> list[Finding]:
    facts = template.facts
    written = [given[position] for position in template.positions(facts.written)]
    shared = {each.untyped_storage()._cdata for each in written}
    for position, (tensor, before) in enumerate(zip(given, inputs, strict=True)):
        if tensor.untyped_storage()._cdata in shared or position in template.positions(
            facts.unread
        ):
            continue
        if not tensors.same(before, tensors.values_of(tensor)):
            summary = f"the kernel overwrote {template.names[position]}"
            return [Finding(Kind.MUTATION, False, summary, "untouched()", -1)]
    return []


def _device(args: Any) -> str:
    return next((t.device.type for t in leaves(args, Tensor) if not t.is_cpu), "cpu")


def _run(distinct: Distinct, func: Any, args: Any, kwargs: Any) -> Any:
    if distinct.simple:
        return func(*args, **kwargs)
    with _as_if_alone(func, distinct.entry.call.device):
        return func(*args, **kwargs)


@contextmanager
def _as_if_alone(func: Any, device: str) -> Iterator[None]:
    """Under a dispatch mode, the calls inside a kernel would lose autocast and lazy conjugates."""
    keys, kind = list(_LAZY_BITS), device.partition(":")[0]
    if autocast := getattr(DispatchKey, f"Autocast{torch._C._dispatch_key_for_device(kind)}", None):
        with torch._C._RestorePythonTLSSnapshot():  # type: ignore[attr-defined]
            enabled = not torch._C._dispatch_tls_is_dispatch_key_excluded(autocast)
        if enabled and not func.has_kernel_for_dispatch_key(autocast):
            keys.append(autocast)
    with ExitStack() as stack:
        for key in keys:
            stack.enter_context(torch._C._SetExcludeDispatchKeyGuard(key, False))
        yield


_frames = torch._C._dynamo.eval_frame
# Between two graphs Dynamo compiles whatever Python runs, and would take this for the model.
_frames.set_code_exec_strategy(
    Watch.__torch_dispatch__.__code__,
    _frames._FrameExecStrategy(_frames._FrameAction.SKIP, _frames._FrameAction.SKIP),
)
