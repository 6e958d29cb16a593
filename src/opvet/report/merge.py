"""One report from the stored results of several shards, machines or commands."""

import os
from collections import Counter, defaultdict
from collections.abc import Iterable
from itertools import islice
from pathlib import Path

import msgspec
from msgspec.structs import replace

from opvet.errors import UsageError
from opvet.report import facts, json
from opvet.report.combine import Part, combine, name_stages, parts_of, stage_of
from opvet.report.text import plural
from opvet.results import Exit, Report, Result

_FAILURE_CODES = {"run": Exit.TESTS_FAILED, "cover": Exit.COVERAGE_LOW}
_ABSENT_SHARD = "no results for shard "
_NONE_SELECTED = "no test was selected"
"""The note of a run whose suites hold tests, but none for it."""
_MOST_NAMED = 20


class _Sharded(msgspec.Struct):
    shard: tuple[int, int]
    """I of N."""
    suites: list[str] = []
    """The names of the suites, which tell the shards of one CI job from those of another."""


def merge(paths: Iterable[Path]) -> Report:
    distinct = {os.path.realpath(path): path for path in paths}
    reports = [_read(path) for path in distinct.values()]
    whole = combine(reports)
    whole.created = max(report.created for report in reports)
    # A file that was merged before may lack a shard that is here now.
    whole.missing = [what for what in whole.missing if not what.startswith(_ABSENT_SHARD)]
    whole.notes += (note for r in reports if "parts" in r.details for note in r.notes)
    _require_every_shard(whole)
    name_stages(whole)
    _keep_the_worst(whole)
    return whole


def failure_code(report: Report) -> Exit:
    """The exit code of the command that failed, or 1 if several kinds did."""
    kinds = {facts.kind_of(result, stage_of(result, report)) for result in report.failures}
    return _FAILURE_CODES.get(kinds.pop(), Exit.FAILED) if len(kinds) == 1 else Exit.FAILED


def _read(path: Path) -> Report:
    report = json.read(path)
    if report.command == facts.UNNAMED:
        kinds = {facts.kind_of(result, report.command) for result in report.results}
        if len(kinds) == 1 and (kind := kinds.pop()):
            report.command = facts.command_of(kind)
    report.seconds = report.seconds or sum(result.seconds for result in report.results)
    report.details["file"] = str(path)
    report.details.pop("changes", None)
    for result in report.results:
        result.details.setdefault("part", str(path))
    return report


def _jobs(whole: Report) -> dict[tuple[str, int], list[tuple[int, Part]]]:
    """Group the shards, each with its I, by their job's name and N."""
    jobs = defaultdict(list)
    for part in parts_of(whole):
        if "shard" in part.details:
            found = facts.read(part.details, _Sharded)
            if not found or not 1 <= found.shard[0] <= found.shard[1]:
                file = part.details["file"]
                raise UsageError(f"{file}: details.shard is not [I, N] with I from 1 to N")
            index, count = found.shard
            jobs[" ".join([part.command, *found.suites]), count].append((index, part))
    return jobs


def _require_every_shard(whole: Report) -> None:
    for (job, count), shards in _jobs(whole).items():
        # Tests are dealt by name, so a small suite may leave a shard with none.
        if any(status.judged for _, part in shards for status in part.counts):
            spare = {part.judged_nothing for _, part in shards if _NONE_SELECTED in part.notes}
            whole.missing = [what for what in whole.missing if what not in spare]
        seen = Counter(index for index, _ in shards)
        absent = (f"{index}/{count}" for index in range(1, count + 1) if index not in seen)
        if named := list(islice(absent, _MOST_NAMED)):
            rest = count - len(seen) - len(named)
            more = f" and {rest} more" if rest else ""
            whole.missing.append(f"{_ABSENT_SHARD}{', '.join(named)}{more} of {job}")
        elif len(set(seen.values())) > 1:
            whole.notes.append(f"some shards of {job} were given more often than others")


def _keep_the_worst(whole: Report) -> None:
    """Leave one result for each stage and id. The others go into its `details["also"]`."""
    groups: defaultdict[tuple[str, ...], list[Result]] = defaultdict(list)
    for result in whole.results:
        stage = stage_of(result, whole)
        # Card 0 of one machine is not card 0 of another.
        machine = str(result.details["part"]) if stage == "devices" else ""
        groups[stage, machine, result.id].append(result)
    if repeated := [group for group in groups.values() if len(group) > 1]:
        differing = sum(len({result.status for result in group}) > 1 for group in repeated)
        whole.notes.append(
            f"{plural(len(repeated), 'id')} came more than once, {differing} with differing"
            " statuses; each counts once, as its worst"
        )
        whole.results = [_worst(group) if group[1:] else group[0] for group in groups.values()]


def _worst(group: list[Result]) -> Result:
    for result in group[:]:
        group += facts.read(result.details.pop("also", []), list[Result]) or []
    worst, *others = sorted(group, key=lambda result: result.status.rank)
    return replace(worst, details={**worst.details, "also": msgspec.to_builtins(others)})
