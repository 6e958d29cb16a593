"""`opvet check DIR`: a recording's calls again, with hard values at the model's own shapes."""

import re
import zlib
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from msgspec import structs

from opvet import backends, recording
from opvet.checking.calls import runner, stored
from opvet.checking.calls.examine import Standard, Verdict, cpu_tensors
from opvet.checking.calls.ledger import Entry, Where, result_of
from opvet.checking.calls.operators import falls_back
from opvet.checking.calls.runner import CallRunner
from opvet.checking.calls.template import Template
from opvet.checking.cases.case import Role
from opvet.checking.cases.layouts import place
from opvet.checking.compare.expected import ExpectedCache
from opvet.checking.compare.findings import describe_error
from opvet.checking.declare.check import Selection
from opvet.checking.declare.options import Options
from opvet.checking.engine.cell import Cell
from opvet.checking.engine.result import unsupported
from opvet.checking.engine.runner import DeviceBroken, OutsideReference
from opvet.checking.execute.outcome import FellBack, Refused
from opvet.dtypes import DTYPES, Array, DType, as_dtype
from opvet.errors import UsageError, require_known
from opvet.inputs.patterns import generate
from opvet.inputs.specs import TensorSpec
from opvet.recording import Call, Tensor
from opvet.results import Result

_HARD = "varied, large, small, offset, tied, zeros, negative, spiked, sparse"
_SAVED = re.compile(
    r"mean|rstd|(save|running)_\w+|logsumexp|out(put)?|total_weight|result|buffer|state_steps"
    r"|found_inf|\w+_scale|attn_(mask|bias)"
)
"""Tensors that an earlier call computed from the others. They keep to their recorded range."""
_ALWAYS_WIDE = re.compile(r"logsumexp|state_steps|found_inf|\w+_scale")
_TAKES_PROBABILITIES = re.compile(r"binary_cross_entropy(_backward)?")
_LARGEST = 1 << 29
"""The most elements of a call that is replayed."""


class _Unsupported(Exception):
    """The device does not take the call."""


@dataclass(frozen=True)
class RecordedCell(Cell):
    """The recorded calls of one operator, on one device and in one dtype and mode."""

    folder: Path
    calls: Sequence[tuple[int, Call]]
    """With their numbers in the recording."""

    def _examine(
        self,
        scripts: Path | None,
        earlier_findings: Mapping[str, str] | None,
        cache: ExpectedCache | None,
    ) -> Result:
        entries, options, refusals = list[Entry](), self.target.options, []
        with self.target.backend.checking(self.device, options.seed), np.errstate(all="ignore"):
            for number, call in self.calls:
                moved = structs.replace(call, device=self.device, dtype=self.dtype.name, count=0)
                entry = Entry(number, moved, self.target.name)
                try:
                    self._replay(entry, call, entries, scripts)
                except stored.CannotReplay as reason:
                    entry.doubt = str(reason)
                except OutsideReference as outside:
                    entry.doubt = f"the reference raises {describe_error(outside.cause)}"
                except _Unsupported as reason:
                    entry.doubt = str(reason)
                    refusals.append(entry.doubt)
                except DeviceBroken as broken:
                    runner.note(entry, Verdict([broken.finding]), _where(call, number))
                    entries.append(entry)
                    break
                entry.call.count = entry.call.count or call.count
                entries.append(entry)
        result = result_of(self.id, entries, self.target.reproduce(self.id, options.seed))
        if refusals and not result.status.fails:
            # The model needs every one of its calls.
            refused = unsupported(self.id, refusals[0])
            return structs.replace(refused, details=result.details | refused.details)
        return result

    def _replay(
        self, entry: Entry, call: Call, earlier: Sequence[Entry], scripts: Path | None
    ) -> None:
        options, wanted = self.target.options, {call.dtype: self.dtype.name}
        template, tensors = stored.template_of(call, self.device, wanted), list(call.tensors())
        if template.facts.random:
            raise stored.CannotReplay("it is random")
        if sum(map(_span, tensors)) > _LARGEST:
            raise stored.CannotReplay(f"its tensors have over {_LARGEST:,} elements")
        names = [name.partition("[")[0] for name in template.names]
        dtypes = [
            as_dtype(t.dtype if _ALWAYS_WIDE.fullmatch(name) else wanted.get(t.dtype, t.dtype))
            for name, t in zip(names, tensors, strict=True)
        ]
        entry.fell_back = falls_back(template.func, self.device)
        made: CallRunner | None = None
        for role, inputs in self._values(template, call, names, dtypes, entry.number):
            measures = role is not Role.HARD and all(each.resolution is None for each in earlier)
            standard = Standard(options.arithmetic, options.strict, role, measures)
            case = runner.case_for(template, inputs, dtypes, tensors, standard)
            made = made or CallRunner(template, case.problem, standard, self.mode)
            run, findings = made.run(case, counted=True)
            if isinstance(run.forward, Refused):
                raise _Unsupported(f"refused: {describe_error(run.forward.error)}")
            if isinstance(run.forward, FellBack):
                raise _Unsupported(f"not run: {run.forward.reason}")
            if run.error and (error := _raised_on_the_cpu(template, call, case.problem, dtypes)):
                raise stored.CannotReplay(f"PyTorch takes no such call in {self.dtype}: {error}")
            verdict = replace(made.verdict, findings=findings)
            entry.call.count += 1
            runner.note(entry, verdict, _where(call, entry.number))
            if findings:
                entry.remarks.append(f"on {_VALUES[role]} values")
                if not any(each.wrong for each in earlier):
                    if cause := verdict.cause():
                        entry.remarks.append(cause.hint(options.arithmetic, flags=True))
                    given = template, inputs, dtypes, tensors
                    runner.explain_call(entry, *given, verdict, standard, scripts, self.mode)
                return

    def _values(
        self, template: Template, call: Call, names: list[str], dtypes: list[DType], number: int
    ) -> Iterator[tuple[Role, list[Array]]]:
        if call.values:
            saved = stored.read_values(self.folder / call.values, call)
            yield Role.GIVEN, [dtype.round(v) for dtype, v in zip(dtypes, saved, strict=True)]
        label = zlib.crc32(call.name.encode())
        rng = np.random.default_rng([self.target.options.seed, label, number])
        related = "logsumexp" in names
        for role in [Role.ORDINARY, Role.HARD][: 1 if related or not names else 2]:
            given = zip(names, call.tensors(), dtypes, strict=True)
            inputs = [_drawn(name, tensor, dtype, role, rng) for name, tensor, dtype in given]
            if _TAKES_PROBABILITIES.fullmatch(template.facts.name):
                inputs = [np.array(np.clip(values, 0, 1)) for values in inputs]
            yield role, inputs


_VALUES = {Role.GIVEN: "the recorded", Role.ORDINARY: "ordinary", Role.HARD: "hard"}


def _where(call: Call, number: int) -> Where:
    return Where(call.step, call.pass_, call.module, call.source, number)


def _span(tensor: Tensor) -> int:
    steps = zip(tensor.shape, tensor.strides, strict=True)
    return max(int(np.prod(tensor.shape, dtype=object)), sum(n * step for n, step in steps))


def _raised_on_the_cpu(template: Template, call: Call, problem: Any, dtypes: list[DType]) -> str:
    """In a new dtype, the saved statistics may need another than they were given."""
    if [each.dtype for each in call.tensors()] != [each.name for each in dtypes]:
        try:
            template.on_cpu(cpu_tensors(problem.inputs, problem.dtypes))
        except Exception as error:
            return "" if "'CPU' backend" in str(error) else describe_error(error)
    return ""


def _drawn(name: str, tensor: Tensor, dtype: DType, role: Role, rng: np.random.Generator) -> Array:
    low, high, shape = tensor.low, tensor.high, tensor.shape
    if dtype.kind in "iu":
        low, high = int(low or 0), int(high or 0)
        # An index to ignore, such as -100, lies apart from the others.
        values = rng.integers(min(max(low, 0), high), high, shape, endpoint=True)
        values = np.where(rng.random(shape) < 0.1, rng.choice([low, high], shape), values)
        values = dtype.round(np.sort(values) if name in ("offsets", "boundaries") else values)
    elif dtype.kind == "f" and low is not None and high is not None:
        low, high = np.clip([low, high], -dtype.largest / 2, dtype.largest / 2)
        if _SAVED.fullmatch(name) or (role is not Role.HARD and low != high):
            values = dtype.round(rng.uniform(low, high, shape))
        else:
            spec = TensorSpec(shape, (None,) * len(shape), low=0 if low >= 0 else None)
            values = generate(_HARD if role is Role.HARD else "normal", spec, dtype, rng)
    else:
        values = generate("normal", TensorSpec(shape, (None,) * len(shape)), dtype, rng)
    # Elements that share memory, as an expanded tensor's do, must be equal.
    at = place(values, tensor.strides)
    window = at.window(np.empty(at.size, values.dtype), shape)
    window[...] = values
    return np.array(window, order="C")


def recorded_cells(
    folder: str, words: Sequence[str], selection: Selection, overrides: Mapping[str, Any]
) -> tuple[list[Cell], list[str]]:
    """List the cells, and notes. `words` pick operators or cells by name."""
    if not {"torch", "all", "installed"}.issuperset(selection.backends):
        raise UsageError(f"{folder} holds PyTorch's calls", "leave out --backend")
    found, backend, cells = recording.read(folder), backends.load("torch"), list[Cell]()
    options = Options(
        **{k: v for k, v in overrides.items() if k in ("seed", "arithmetic", "strict")}
    )
    if extra := sorted(overrides.keys() - {"seed", "arithmetic", "strict"}):
        raise UsageError(f"--{extra[0]} does not apply to a recording")
    flags = [flag for name in options.arithmetic for flag in ("--arithmetic", name)]
    command = [
        *flags,
        *["--strict"] * options.strict,
        folder if folder[0] != "-" else f"./{folder}",
    ]
    ids = [word.split("/") for word in words if word.count("/") == 4]
    devices, dtypes, modes = (
        list(dict.fromkeys([*given, *(each[part] for each in ids)]))
        for part, given in enumerate((selection.devices, selection.dtypes, selection.modes), 2)
    )
    groups: dict[tuple[str, str, DType], list[tuple[int, Call]]] = defaultdict(list)
    for number, call in enumerate(found.calls):
        if stored.computes(call):
            for device in devices or [call.device]:
                for dtype in _dtypes(call, dtypes):
                    groups[call.operator.removeprefix("aten::"), device, dtype].append(
                        (number, call)
                    )
    for (name, device, dtype), calls in groups.items():
        target = runner.target_for(name, options, command)
        for mode in backend.modes if "all" in modes else modes or ["eager"]:
            where = (
                backend.device(device),
                dtype,
                require_known("mode", mode, backend.modes),
                device,
            )
            cells.append(RecordedCell(target, *where, Path(folder).absolute(), calls))
    known = [*(cell.target.name for cell in cells), *(cell.id for cell in cells)]
    chosen = {require_known("recorded operator", word, known) for word in words}
    notes = [f"{folder} is of a run that did not end well, so it may lack calls"] * (
        not found.complete
    )
    notes += [f"not in the recording: {', '.join(found.unseen)}"] * bool(found.unseen)
    return [c for c in cells if not chosen or not chosen.isdisjoint((c.id, c.target.name))], notes


def _dtypes(call: Call, names: Sequence[str]) -> list[DType]:
    """A call in a real type is made in each that is asked for. Any other keeps its own."""
    own = DTYPES.get(call.dtype)
    if not own or own.kind != "f" or not names:
        return [own] if own else []
    return [each for each in DTYPES.values() if each.kind == "f" and {each.name, "all"} & {*names}]
