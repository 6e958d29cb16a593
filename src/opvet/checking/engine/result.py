"""A cell's result, as a pure function of what its cases have shown."""

from collections import Counter
from collections.abc import Mapping
from pathlib import Path

from msgspec import UNSET

from opvet.backends.errors import Cause
from opvet.cells import CheckDetails, Evidence, FindingDetails, PassEvidence, Refusal
from opvet.checking.compare.findings import (
    MAYBE_OF_THE_INPUTS,
    describe_call,
    describe_error,
    describe_input,
    percent,
)
from opvet.checking.compare.judge import Judge
from opvet.checking.compare.tally import Tally
from opvet.checking.context import CellContext
from opvet.checking.engine.hints import declarations
from opvet.checking.engine.search import CellFindings, Group, no_gradient
from opvet.checking.execute.outcome import FellBack
from opvet.dtypes import FLOAT64, DType
from opvet.results import Result, Status


def result_of(
    context: CellContext, found: CellFindings, scripts: Mapping[str, Path | str]
) -> Result:
    """`scripts` has, for each kind of finding, its standalone script or why there is none."""
    cell, target = str(context.id), context.target
    if refused := found.refusal:
        return unsupported(cell, f"refused: {describe_error(refused.error)}", refused.kernel)
    if not found.groups and (fallback := _decisive_fallback(context, found)):
        message = f"not run: {fallback.reason}"
        if fallback.lacks_kernel:
            return unsupported(cell, message, fallback.kernel)
        return Result(cell, Status.UNSUPPORTED, message=message)
    if context.is_probe and not found.groups:
        return _probed(context, found)
    evidence, judge = _evidence(context, found), found.judge
    resolution = (
        _resolutions(judge.forward) | _resolutions(judge.backward) | _resolutions(judge.second)
    )
    details = CheckDetails([], evidence, resolution)
    if not evidence.backward:
        details.refused = _missing_gradient(context, found)[1]
    if found.groups:
        reports = [
            _report(context, found, group, scripts.get(name))
            for name, group in sorted(found.groups.items(), key=lambda each: not each[1].ordinary)
        ]
        details.findings = [entry for entry, _ in reports]
        details.reproduce = target.reproduce(cell, found.seed)
        never_ran = target.is_user_kernel and not (found.forward.works or found.device_broke)
        hint = target.hint_for_a_kernel_that_never_ran(context.dtype) if never_ran else ""
        lines = [*(text for _, text in reports), found.stopped, hint or _hint(context, found)]
        if cause := found.likely_cause:
            flags = bool(target.source) or not target.is_user_kernel
            lines.append(cause.hint(target.options.arithmetic, flags))
            details.explained_by = cause.arithmetic
        # Run alone, the cell would go on, or shrink what it found, and so show another input.
        if not (found.repeats_earlier or found.unshrunk):
            lines.append(f"reproduce: {details.reproduce}")
        status, message = Status.FAIL, "\n".join(filter(None, lines))
    else:
        status, message = _doubt(context, found) or (Status.PASS, _summary(judge, evidence))
    encoded = details.encode()
    encoded["evidence"] |= target.backend.evidence(context.device)
    return Result(cell, status, message=message, details=encoded)


def _hint(context: CellContext, found: CellFindings) -> str:
    """What to declare, if the kernel was never meant for the inputs on which it fails."""
    target, lines = context.target, []
    if target.source:
        return ""
    if found.repeats_earlier or (
        (cause := found.likely_cause) and len(cause.kinds) == len(found.groups)
    ):
        return ""
    findings = [each.finding for each in found.groups.values()]
    options, places = declarations(target, found.history, findings)
    if options:
        seen = f"it fails only {' or '.join(places)}; " * bool(places)
        lines.append(f"hint: {seen}if that is intended, add {', '.join(options)}")
    doubtful = any(each.finding.kind in MAYBE_OF_THE_INPUTS for each in found.groups.values())
    example_passed = any(case.given and not case.findings for case in found.history)
    if target.guess and example_passed and doubtful:
        lines.append(
            "the example passes, and the other inputs were guessed from it."
            f" If the guess is wrong, correct it and add it:\n{target.guess}"
        )
    return "\n".join(lines)


def unsupported(cell: str, reason: str, kernel: str | None = None) -> Result:
    """The result which says that the device does not take the dtype, and so breaks a claim."""
    details = CheckDetails(refused=Refusal(False, reason, kernel))
    return Result(cell, Status.UNSUPPORTED, message=reason, details=details.encode())


def _decisive_fallback(context: CellContext, found: CellFindings) -> FellBack | None:
    """The fallback that keeps the whole cell from passing, and not just some of its cases."""
    mode, forward, backward = context.mode, found.forward, found.backward
    if mode and mode.disqualified:
        return FellBack(mode.disqualified, lacks_kernel=True)
    if forward.fallbacks and (forward.fallbacks[0].always or not forward.works):
        return forward.fallbacks[0]
    if mode and mode.needs_most_cases and (missed := len(forward.fallbacks)) > found.runs:
        # The rest are then special cases, such as a product with no sum.
        ((usual, _),) = Counter(forward.fallbacks).most_common(1)
        share = f"{found.runs} of {found.runs + missed}"
        return usual._replace(reason=f"{usual.reason}; only {share} cases ran as asked")
    if context.target.demands_gradients and backward.fallbacks and not backward.works:
        first = backward.fallbacks[0]
        return first._replace(reason=f"a gradient was asked for, but {first.reason}")
    return None


def _missing_gradient(context: CellContext, found: CellFindings) -> tuple[str, Refusal | None]:
    """Why no backward pass ran, and the refusal if that is a limit of the device."""
    backward = found.backward
    if backward.refusals and not (backward.works or context.target.demands_gradients):
        reason = no_gradient(refused := backward.refusals[-1][1])
        return reason, Refusal(True, reason, refused.kernel)
    if backward.fallbacks and not backward.works:
        reason, lacks_kernel, kernel, _ = backward.fallbacks[0]
        return reason, Refusal(True, reason, kernel) if lacks_kernel else None
    return "", None


def _probed(context: CellContext, found: CellFindings) -> Result:
    text = f"{context.target.operator.name} has no {context.dtype} form to judge it by"
    if taken := found.forward.works:
        text = f"the kernel takes it, but {text}"
    elif found.unfinished:
        text = f"{text}, and {found.unfinished}"
    return Result(str(context.id), Status.SKIPPED, 0, text, CheckDetails(taken=taken).encode())


def _doubt(context: CellContext, found: CellFindings) -> tuple[Status, str] | None:
    """Why a cell with no finding still may not pass."""
    target, judge, error = context.target, found.judge, found.reference_error
    if found.unfinished:
        return Status.ERROR, found.unfinished
    if error and not found.runs:
        refusal = target.backend.classify(error, own=True) is Cause.REFUSAL
        message = f"nothing was judged: the reference raises {describe_error(error)}"
        return Status.UNSUPPORTED if refusal else Status.ERROR, message
    if not found.runs:
        return Status.ERROR, "nothing was judged: the domain admits no case"
    if error and found.reference_errors > found.runs:
        share = f"{found.reference_errors} of {found.reference_errors + found.runs} cases"
        return Status.ERROR, (
            f"too little was judged: the reference refuses {share}, with {describe_error(error)}\n"
            "hint: say which inputs it takes, with inputs= or domain="
            + f". These were guessed:\n{target.guess}"
            * bool(target.guess)
        )
    if blindness := judge.blindness():
        return Status.ERROR, f"too little was judged: {explained(blindness, context.dtype)}"
    if not judge.forward.judged:
        return Status.ERROR, "nothing was judged: the reference decides no element"
    if target.demands_gradients and context.dtype.inexact and not judge.backward.judged:
        return Status.ERROR, "a gradient was asked for, and none could be judged"
    if target.options.order == 2 and not judge.second.judged:
        # A gradient that is zero throughout leaves nothing to differentiate.
        constant = judge.backward.judged and not _resolutions(judge.backward)
        if target.operator.differentiable and context.dtype.inexact and not constant:
            why = _missing_gradient(context, found)[0]
            if error := judge.second.reference_error:
                why = f"the reference has none ({describe_error(error)})"
            status = Status.ERROR if target.is_user_kernel else Status.UNSUPPORTED
            return (
                status,
                "a second derivative was asked for, and none could be judged"
                + f": {why}" * bool(why),
            )
    return None


def explained(blindness: str, dtype: DType) -> str:
    wider = "a wider dtype, " * (dtype.real is not FLOAT64)
    return (
        f"{blindness}. Rounding in {dtype} can change it by as much as its size\n"
        f"hint: try {wider}inputs of a realistic size and scale, or a stabler reference"
    )


def _resolutions(tally: Tally) -> dict[str, float]:
    return {
        subject.removeprefix("the "): float(f"{sharpness.resolution:.2g}")
        for subject, sharpness in tally.sharpness.items()
        if sharpness.resolution is not None
    }


def _report(
    context: CellContext, found: CellFindings, group: Group, script: Path | str | None
) -> tuple[FindingDetails, str]:
    case, finding, summary = group.case, group.finding, group.finding.summary
    shapes, *values = describe_input(case, context.target.input_names)
    if case.abridged:
        config = (f"{name}={value!r}" for name, value in case.config.items())
        place = [case.abridged.title, *config]
        summary = f"{', '.join(filter(None, place))}: {summary}"
    lines = [f"{finding.name}: {summary}"]
    if case.scenario:
        lines.append(f"only when {case.scenario}")
    if not case.abridged:
        # A solution keeps its problem's sizes.
        example = "inputs" if context.target.source else "smallest found"
        lines += [f"{_reach(found, group)}; {example}: {shapes}", *values]
    if script:
        lines.append(f"script: {script}" if isinstance(script, Path) else f"no script: {script}")
    entry = FindingDetails(
        finding.name,
        summary,
        group.count,
        finding.worst,
        group.size | {"share": min(group.count / max(found.runs, 1), 1)},
        {
            "shapes": [list(case.shape(i)) for i in range(len(case.problem.inputs))],
            "attributes": {k: repr(v) for k, v in case.problem.spec.attributes.items()},
            "config": {k: repr(v) for k, v in case.config.items()},
            "text": "\n".join([shapes, *values]),
        },
        str(script) if isinstance(script, Path) else UNSET,
        group.ordinary,
    )
    case, finding = group.mapped or (case, finding)
    if finding.elements:
        entry.map = finding.elements.drawn(describe_call(case, context.target.input_names))
    return entry, "\n  ".join(lines)


def _reach(found: CellFindings, group: Group) -> str:
    """On which inputs a kind of finding shows, and how often."""
    share = f"in {group.count} of {found.runs} cases"
    if group.ordinary:
        return f"on ordinary inputs, {share}"
    if group.finding.backward and any(
        each.ordinary and not each.finding.backward for each in found.groups.values()
    ):
        return f"{share}, and not judged where the result was wrong"
    return f"only at extremes, {share}"


def _evidence(context: CellContext, found: CellFindings) -> Evidence:
    target, judge, backward = context.target, found.judge, found.backward
    fallbacks = Counter(each.reason for each in found.forward.fallbacks).items()
    left_out = {f"{_cases(count)}, as {reason}" for reason, count in fallbacks}
    if backward.fallbacks and backward.works:
        left_out.add(f"{len(backward.fallbacks)} gradients, as {backward.fallbacks[0].reason}")
    remarks = context.mode.remarks(found.ran) if context.mode else []
    evidence = Evidence(
        version=target.backend.version,
        arithmetic=context.arithmetic,
        seeds=[target.options.seed, found.seed],
        cases=found.runs,
        ran=sorted(found.ran),
        forward=_pass_evidence(judge.forward, context.dtype),
        left_out=sorted(found.left_out | left_out),
        never_varied=list(target.never_varied),
        notes=[*target.notes, *found.notes, *judge.notes, *remarks, *filter(None, [found.stopped])],
    )
    if found.reference_error:
        evidence.left_out.append(f"{found.reference_errors} cases that the reference refuses")
        evidence.reference_error = describe_error(found.reference_error)
    if judge.second.judged:
        evidence.second = _pass_evidence(judge.second, context.dtype)
    if judge.backward.judged:
        evidence.backward = _pass_evidence(judge.backward, context.dtype)
    elif reason := _missing_gradient(context, found)[0]:
        evidence.backward_not_judged = reason
    elif error := judge.backward.reference_error:
        evidence.backward_not_judged = f"the reference has no gradient ({describe_error(error)})"
    elif judge.backward.cases:
        evidence.backward_not_judged = "the reference decides no element of a gradient"
    return evidence


def _pass_evidence(tally: Tally, dtype: DType) -> PassEvidence:
    ulp = None if tally.ulp is None else round(tally.ulp, 2)
    budget = ("loose" if tally.loose else "tight") if dtype.half else None
    return PassEvidence(tally.judged, tally.undecided, ulp, tally.in_norm, budget)


def _cases(count: int) -> str:
    return f"{count} case{'s' * (count != 1)}"


def _sharpness(judge: Judge) -> str:
    forward, backward, second = (
        max(_resolutions(tally).values(), default=None)
        for tally in (judge.forward, judge.backward, judge.second)
    )
    if forward is None and backward is None:
        return ""
    if forward is None:
        return f"would see an error of {percent(backward or 0)} in the gradients"
    text = f"would see an error of {percent(forward)}" if forward else "exact"
    others = {"gradients": backward, "second derivatives": second}
    shares = ", ".join(f"{name} {percent(n)}" for name, n in others.items() if n is not None)
    return f"{text} ({shares})" if shares else text


def _summary(judge: Judge, evidence: Evidence) -> str:
    measured = [
        f"{label}{each.ulp:g} ulp{' (loose budget)' * (each.budget == 'loose')}"
        for label, each in (("", evidence.forward), ("gradient ", evidence.backward))
        if each and each.ulp is not None
    ]
    in_norm = judge.forward.in_norm or judge.backward.in_norm
    parts = [
        _cases(evidence.cases),
        f"never varied: {', '.join(evidence.never_varied)}" * bool(evidence.never_varied),
        _sharpness(judge),
        "accurate in norm, but not in every element" if in_norm else ", ".join(measured),
        evidence.backward_not_judged and f"forward only: {evidence.backward_not_judged}",
        f"allowing {', '.join(evidence.arithmetic)}" * bool(evidence.arithmetic),
        f"left out: {', '.join(evidence.left_out)}" * bool(evidence.left_out),
    ]
    return "; ".join(filter(None, [*parts, *evidence.notes]))
