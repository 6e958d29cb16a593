"""What was found wrong, and how it is told."""

import re
import traceback
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from enum import StrEnum
from typing import Any

import numpy as np

from opvet.backends.errors import unwrapped
from opvet.cells import BACKWARD
from opvet.checking.cases.case import UPSTREAM, Case
from opvet.checking.cases.layouts import PLAIN, Layout
from opvet.checking.compare.error_map import WrongElements
from opvet.dtypes import Array, DType
from opvet.inputs.patterns import is_finite
from opvet.oracle import Bounds
from opvet.oracle.sampled import Part, Ruling

_BEYOND_DOUBT = 16


class Kind(StrEnum):
    """Baselines store these names. docs/check.md explains each."""

    VALUE = "value"
    NON_FINITE = "non-finite"
    SPURIOUS = "spurious-non-finite"
    SIGNED_ZERO = "signed-zero"
    TIES = "ties"
    ROUNDING = "rounding"
    RANDOMNESS = "randomness"
    SHAPE = "shape"
    OUTPUT_DTYPE = "output-dtype"
    DEVICE = "device"
    EXCEPTION = "exception"
    MUTATION = "mutation"
    STRAY_WRITE = "stray-write"
    MISSING = "missing"
    # These name a cause, which is found by changing the case until it passes.
    LAYOUT = "layout"
    STALE_STATE = "stale-state"
    STRAY_READ = "stray-read"
    UNSTABLE = "unstable"


NUMERICAL = {Kind.VALUE, Kind.NON_FINITE, Kind.SPURIOUS, Kind.SIGNED_ZERO, Kind.TIES}
"""A chip's arithmetic may explain these."""
MAYBE_OF_THE_INPUTS = {*NUMERICAL, Kind.EXCEPTION, Kind.SHAPE, Kind.OUTPUT_DTYPE, Kind.STRAY_READ}
"""So may a wrong guess at what an example means."""
UNSHRINKABLE = {Kind.RANDOMNESS, Kind.ROUNDING, Kind.MISSING}
SELF_EXPLANATORY = {*UNSHRINKABLE, Kind.MUTATION, Kind.STRAY_WRITE}
"""These keep their kind. Others are renamed for the layout or the calls that bring them about."""


@dataclass
class Finding:
    """One symptom in one case."""

    kind: Kind
    backward: bool
    summary: str
    test: str
    """A Python expression over `got` that holds for a right kernel, for standalone scripts.
    Empty if no such expression shows the fault."""
    tensor: int = 0
    """Which output, or which input's gradient or buffer, `got` is."""
    worst: dict[str, Any] = field(default_factory=dict)
    clarity: float = _BEYOND_DOUBT
    """How many times over its allowance the error is. A marginal example convinces nobody."""
    want: Array | None = None
    """The right values of a part of the tensor, if `test` needs them."""
    size: dict[str, float] = field(default_factory=dict)
    """The largest errors of a wrong value, as `baseline.Size` defines them."""
    error_type: type | None = None
    order: int = 1
    """2 if the case judged the gradient's own gradient."""
    elements: WrongElements | None = None

    @property
    def name(self) -> str:
        if self.order == 2:
            return f"{BACKWARD}{BACKWARD}{self.kind}"
        return f"{BACKWARD}{self.kind}" if self.backward else str(self.kind)

    def moved(self, corner: Sequence[int]) -> "Finding":
        """The same, for a piece that begins at this corner of the whole tensor."""

        def shifted(place: re.Match[str]) -> str:
            axes = zip(place[2].split(", "), corner, strict=True)
            moved = (":".join(str(int(n) + by) for n in axis.split(":")) for axis, by in axes)
            return f"{place[1]}[{', '.join(moved)}]"

        worst = dict(self.worst)
        if "index" in worst:
            worst["index"] = [i + by for i, by in zip(worst["index"], corner, strict=True)]
        summary = re.sub(r"( at | in )\[([\d:, ]+)\]", shifted, self.summary)
        elements = self.elements and replace(self.elements, corner=corner)
        return replace(self, summary=summary, worst=worst, elements=elements)


def describe_error(error: BaseException) -> str:
    if (cause := unwrapped(error)) is not error:
        place = re.findall(r"^at \d+:\d+:", str(error))
        text = describe_error(cause).partition(": ")[2]
        return " ".join([f"{type(error).__name__}:", *place, text])
    frames = traceback.extract_tb(error.__traceback__)
    lines = str(error).strip().splitlines() or [frames[-1].line or "" if frames else ""]
    return f"{type(error).__name__}: {lines[0]}"[:400]


def exception_finding(error: Exception, backward: bool = False) -> Finding:
    return Finding(
        Kind.EXCEPTION, backward, describe_error(error), "True", -1, error_type=type(error)
    )


def no_second_derivative(cause: str) -> Finding:
    summary = "the kernel's backward pass cannot be differentiated" + f" ({cause})" * bool(cause)
    return Finding(Kind.MISSING, True, summary, "", -1, order=2)


def number(value: Any, dtype: DType) -> str:
    """Print just enough digits to tell a type's numbers apart."""
    if not dtype.inexact:
        return str(value.item())
    digits = int(dtype.precision * 0.30103) + 2
    return f"{complex(value) if np.iscomplexobj(value) else float(value):.{digits}g}"


@np.errstate(all="ignore")
def wrong_elements(
    got: Array, bounds: Bounds, wrong: Array, subject: str, part: Part
) -> list[Finding]:
    """Sort the wrong elements of one tensor by symptom, and describe the worst of each."""
    least = bounds.spacing / 2 + bounds.dtype.smallest if bounds.dtype.inexact else 1
    excess = np.fmax(bounds.error(got) / np.maximum(bounds.allowed, least), 0)
    symptoms = {Kind.VALUE: wrong}
    if bounds.dtype.inexact:
        signs = wrong & bounds.wrong_signs(got)
        lost = wrong & ~np.isfinite(bounds.value)
        spurious = wrong & ~lost & ~np.isfinite(got)
        symptoms = {
            Kind.VALUE: wrong & ~(signs | lost | spurious),
            Kind.NON_FINITE: lost,
            Kind.SPURIOUS: spurious,
            Kind.SIGNED_ZERO: signs,
        }
    findings = []
    for kind, mask in symptoms.items():
        if count := np.count_nonzero(mask):
            flat = np.argmax(np.where(mask, excess, -1))
            index = tuple(map(int, np.unravel_index(flat, got.shape)))
            text, test, worst = _worst(kind, got, bounds, index)
            if got.size == 1:
                summary = f"{subject} is wrong: {text}"
            else:
                where = f"{'worst ' * bool(count > 1)}at {list(index)}"
                summary = f"{count} of {got.size} elements of {subject} wrong; {where}: {text}"
            graded = kind is Kind.VALUE and bounds.dtype.inexact
            clarity = int(min(excess[index], _BEYOND_DOUBT)) if graded else _BEYOND_DOUBT
            finding = Finding(kind, part.backward, summary, test, part.position, worst, clarity)
            finding.elements = WrongElements(np.asarray(mask), subject)
            if graded:
                errors = np.where(mask, bounds.error(got), 0)
                finding.size = _size(errors, bounds.value, excess[index], bounds.dtype)
            findings.append(finding)
    return findings


def _size(errors: Array, want: Array, excess: float, dtype: DType) -> dict[str, float]:
    """Both measures stop where no digit is right, since garbage has no steady size."""
    error = np.fmax.reduce(errors / np.maximum(np.abs(want), 1), axis=None)
    return {"error": float(np.fmin(error, 1)), "excess": float(min(excess, 1 / dtype.unit))}


def _worst(
    kind: Kind, got: Array, bounds: Bounds, index: tuple[int, ...]
) -> tuple[str, str, dict[str, Any]]:
    dtype, element = bounds.dtype, f"got[{', '.join(map(str, index)) or '()'}]"
    value, low, high = bounds.value[index], bounds.low[index], bounds.high[index]
    text = f"got {number(got[index], dtype)}, want {number(value, dtype)}"
    worst: dict[str, Any] = {"index": list(index), "got": _plain(got[index]), "want": _plain(value)}
    worst["allowed"] = allowed = float(np.fmax(bounds.allowed[index], 0))
    if kind is Kind.SIGNED_ZERO:
        return text, f"np.signbit({element}) == {bool(np.signbit(value))}", worst
    if kind is Kind.NON_FINITE and not bounds.demands.infinities:
        text = f"got {number(got[index], dtype)}, want NaN or an infinity"
        return text, f"not np.isfinite({element})", worst
    if dtype.inexact and np.isnan(value):
        return text, f"np.isnan({element})", worst
    if kind is Kind.VALUE and dtype.inexact:
        ulp = float(bounds.spacing[index])
        worst["ulp"] = off = float(bounds.error(got)[index]) / ulp
        if off < 1e6:
            text += f" ({off:.3g} ulp off, {max(allowed / ulp, 0.5):.3g} allowed)"
        else:
            text += f" (allowed error {allowed:.2g})"
    if bounds.sure_bits is not None and (sure := int(bounds.sure_bits[index])) != -1:
        test = f"(int({element}) ^ {value}) & {sure} == 0"
        if (int(got[index]) ^ int(value)) & sure and not bounds.error(got)[index] > allowed:
            return f"{text}, and no tie explains that", test, worst | {"allowed": 0.0}
    if dtype.kind == "c":
        return text, f"abs({element} - {complex(value)!r}) <= {allowed!r}", worst
    return text, f"{low.item()!r} <= {element} <= {high.item()!r}", worst


def percent(share: float) -> str:
    """A relative error, to two digits."""
    return (
        f"{float(f'{share * 100:.2g}'):g}%"
        if share >= 1e-3
        else f"{share:.1e}".replace("e-0", "e-")
    )


@np.errstate(all="ignore")
def beyond_rounding(got: Array, dtype: DType, ruling: Ruling, subject: str, part: Part) -> Finding:
    """Describe an error that is larger than those of the reference's imitations."""
    excess = ruling.excess
    assert excess
    want, region = np.asarray(ruling.want[excess.region]), excess.region
    errors = np.nan_to_num(np.abs(got[region] - want))
    at = np.unravel_index(np.argmax(errors), want.shape)
    index = [int(each.start + i) for each, i in zip(region, at, strict=True)]
    box = ", ".join(f"{each.start}:{each.stop}" for each in region) or "()"
    test = f"np.linalg.norm(np.nan_to_num(got[{box}] - want)) <= {excess.limit!r}"
    error, limit = (np.abs(each) / np.float64(excess.size) for each in (excess.error, excess.limit))
    allowed = f"rounding explains {percent(limit)}"
    if excess.along:
        way = "large" if excess.error > 0 else "small"
        summary = f"{subject} is {percent(error)} too {way} throughout; {allowed}"
        lean = f"np.nansum((got - want) * want.conj()).real / {excess.size!r}"
        test = f"abs({lean}) <= {excess.limit!r}"
    else:
        where = "" if want.size == got.size else f" in [{box}]"
        if want.size == 1 or not error < 100:
            allowed = f"rounding explains an error of {excess.limit:.2g}"
            summary = f"{subject} is wrong{where * (want.size > 1)}; {allowed}"
        else:
            summary = f"{subject} is off by {percent(error)} in norm{where}; {allowed}"
    value = f"got {number(got[*index], dtype)}, want {number(want[at], dtype)}"
    summary += f"; {f'worst at {index}: ' * (got.size > 1)}{value}"
    worst = {"index": index, "got": _plain(got[*index]), "want": _plain(want[at])}
    worst["allowed"] = share = excess.limit / want.size**0.5
    if dtype.inexact:
        worst["ulp"] = float(errors[at] / dtype.spacing(np.abs(np.asarray(want[at]))))
    # Values outside the region may be larger, and their rounding errors with them.
    scaled = np.nan_to_num(limit, posinf=0) * np.abs(ruling.want)
    wrong = np.asarray(np.abs(got - ruling.want) > np.maximum(share, scaled))
    wrong[*index] = True
    clarity = int(min(excess.ratio, _BEYOND_DOUBT))
    size = _size(errors, want, excess.ratio, dtype)
    return Finding(
        Kind.VALUE,
        part.backward,
        summary,
        test,
        part.position,
        worst,
        clarity,
        want=want,
        size=size,
        elements=WrongElements(wrong, subject, in_norm=True),
    )


def _plain(value: Any) -> Any:
    kind = value.dtype.kind
    return str(complex(value)) if kind == "c" else float(value) if kind == "f" else value.item()


def describe_call(case: Case, names: Sequence[str]) -> str:
    """The shapes, layouts and attributes."""
    problem = case.problem
    parts = [
        f"{name} {values.shape}" + _layout_name(case.layout(i))
        for i, (name, values) in enumerate(zip(names, problem.inputs, strict=False))
    ]
    if UPSTREAM in case.layouts:
        parts.append(f"upstream gradient {case.layout(UPSTREAM)}")
    parts += [f"{k}={v!r}" for k, v in {**problem.spec.attributes, **case.config}.items()]
    if not is_finite(problem.upstream):
        parts.append("NaN and infinities in the upstream gradient")
    if case.variant:
        parts.append(case.variant)
    if case.only is not None:
        parts.append(f"only {names[case.only]} needs a gradient")
    return ", ".join(parts)


def _layout_name(layout: Layout) -> str:
    if isinstance(layout, str):
        return "" if layout == PLAIN else f" {layout}"
    return f" with strides {layout}"


def describe_input(case: Case, names: Sequence[str]) -> list[str]:
    """One line for the call, then the values where they are few."""
    problem, lines = case.problem, [describe_call(case, names)]
    few = len(problem.inputs) <= 4 or problem.elements <= 24
    for name, values, dtype in zip(names, problem.inputs, problem.dtypes, strict=False):
        if values.size > 1 and len({each.tobytes() for each in values.flat[:256]}) == 1:
            if values.tobytes() == values.flat[0].tobytes() * values.size:
                lines.append(f"{name} = {values.size} copies of {_literal(values.flat[0], dtype)}")
        elif 0 < values.size <= 8 and (few or not dtype.inexact):
            lines.append(f"{name} = {_literal(values, dtype)}")
    return lines


def _literal(values: Any, dtype: DType) -> str:
    if values.ndim == 0:
        return repr(values.item()) if dtype.half else str(values)
    return f"[{', '.join(_literal(row, dtype) for row in values)}]"
