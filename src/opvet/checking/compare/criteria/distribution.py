"""A random kernel, by whether its draws can be told from the reference's.

Some of the reference's draws make a model of each element. Further ones, and as many of the
kernel's, are each summed up in a few numbers against that model. If the kernel is right, its
numbers and the reference's are exchangeable however the elements depend on each other, so
Smirnov's exact test says how unlikely a gap between them is.
"""

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from opvet.checking.compare.assessment import Assessment
from opvet.checking.compare.criteria.summaries import Draw, Model, Summary
from opvet.checking.compare.criteria.trial import Trial
from opvet.checking.compare.findings import Kind
from opvet.dtypes import Array
from opvet.inputs.patterns import is_finite
from opvet.oracle import CannotFollow
from opvet.oracle.core.noise import Noise
from opvet.oracle.sampled import Part

FALSE_ALARM = 1e-9
"""The most that chance alone fails a case."""
_STAGES = (8, 32, 128, 512)
"""Draws on each side. A case goes on to the next stage only while it looks suspicious."""
_SUSPICIOUS = 2e-3
_MOST_IN_A_MODEL, _MOST_ELEMENTS = 32, 30_000_000


class Gap(NamedTuple):
    chance: float
    key: tuple[Part, str]
    got: Summary
    want: float


def judge(trial: Trial) -> None:
    if not trial.again:
        raise CannotFollow(
            "the reference is random, so one result cannot be judged", "use opvet.check"
        )
    trial.leave_out_everything()
    trial.notes[
        f"judged by its distribution, with {FALSE_ALARM:g} chance of a false alarm a case"
    ] = None
    if _has_a_distribution(trial):
        with np.errstate(all="ignore"):
            _Test(trial).run()


def _has_a_distribution(trial: Trial) -> bool:
    """NaN, a stray infinity or a row that is all masked leaves each algorithm to its own ways."""
    expected, inputs = trial.expected, trial.expected.problem.inputs
    spoiled = any(
        np.isnan(x).any() or (x.size and np.isinf(x).all(-1 if x.ndim else None).any())
        for x in inputs
    )
    return not (spoiled or expected.has_stray_infinities) and is_finite(expected.problem.upstream)


class _Test:
    def __init__(self, trial: Trial) -> None:
        self._trial, self._expected = trial, trial.expected
        self._seeds = itertools.count(trial.expected.problem.seed)
        rules = trial.expected.rules
        self._arithmetic = rules.arithmetic(rules.has_loose_budget)
        self._upstream = trial.expected.upstream if any(p.backward for p in trial.got) else None

    def run(self) -> None:
        trial, earlier = self._trial, [self._trial.got]
        elements = sum(each.size for each in trial.got.values())
        stages = [n for n in _STAGES[trial.measure :] if n <= 32 or n * elements <= _MOST_ELEMENTS]
        for count in stages if elements else ():
            model = self._model(count, earlier)
            theirs = [model.summaries(draw) for draw in self._draws(count)]
            mine, earlier = [], []
            for _ in range(count):
                assert trial.again
                if (draw := trial.again()) is None or draw.keys() != trial.got.keys():
                    summary = "the same call failed when it was repeated"
                    return trial.fail(Part(False, 0), Kind.UNSTABLE, summary)
                mine.append(model.summaries(draw))
                earlier += [dict(draw)] * (len(earlier) < _STAGES[0])
            gaps = list(_gaps(mine, theirs))
            limit = FALSE_ALARM / (2 * len(_STAGES) * max(len(gaps), 1))
            # The results come before the gradients, and the plainest summaries first.
            if gap := next((each for each in gaps if each.chance < limit), None):
                return self._fail(gap, count, earlier)
            if all(each.chance > _SUSPICIOUS for each in gaps):
                break
        for part in trial.got if elements else ():
            resolution = self._resolution(model, part, theirs) if trial.measure else None
            trial.settled[part] = Assessment([], model.judged(part), resolution)
        return None

    def _draw(self, noise: Noise, inputs: Sequence[Array] | None = None) -> dict[Part, Array]:
        reference, problem = self._expected.reference, self._expected.problem
        return reference.imitate(inputs or problem.inputs, self._upstream, noise).tensors

    def _rounded(self, tensors: Mapping[Part, Array]) -> dict[Part, Array]:
        return {part: dtype.round(tensors[part]) for part, dtype in self._trial.dtypes.items()}

    def _draws(self, count: int) -> Iterator[Draw]:
        for seed in itertools.islice(self._seeds, count):
            yield self._rounded(self._draw(Noise(self._arithmetic, draw=seed)))

    def _model(self, count: int, earlier: Sequence[Draw]) -> Model:
        """Some of its draws are made again with the same random numbers but with rounding errors,
        and with ties broken in other ways. What that changes, a kernel may change too."""
        draws, errors = [], []
        for number, seed in enumerate(itertools.islice(self._seeds, min(count, _MOST_IN_A_MODEL))):
            precise = self._draw(Noise(self._arithmetic, draw=seed))
            draws.append(self._rounded(precise))
            if (
                number < (2 if count == _STAGES[0] else count // 2)
                and not self._expected.rules.unseeded
            ):
                noise = Noise(self._arithmetic, number, 1, draw=seed)
                inputs = list(map(noise.nudged, self._expected.problem.inputs))
                errors.append((precise, self._draw(noise, inputs)))
        problem = self._expected.problem
        return Model(
            draws,
            errors,
            earlier,
            self._trial.dtypes,
            self._arithmetic.held,
            problem.inputs,
            self._upstream,
        )

    def _resolution(
        self, model: Model, part: Part, theirs: Sequence[Mapping[tuple[Part, str], Summary]]
    ) -> float | None:
        """The least factor that takes a right draw well clear of all the others."""
        if not self._trial.dtypes[part].inexact:
            return None
        (draw,) = self._draws(1)
        for error in (2.0**power for power in range(-self._trial.dtypes[part].precision + 1, 0)):
            for key, summary in model.summaries(
                {**draw, part: draw[part] * (1 + error)}, part
            ).items():
                values = [each[key].value for each in theirs]
                reach = summary.slack + (max(values) - min(values)) / 2
                if not min(values) - reach <= summary.value <= max(values) + reach:
                    return error
        return None

    def _fail(self, gap: Gap, count: int, draws: Sequence[Draw]) -> None:
        (part, text), trial = gap.key, self._trial
        if all(each[part].tobytes() == draws[0][part].tobytes() for each in draws) and (
            len({each[part].tobytes() for each in self._draws(len(draws))}) > 1
        ):
            summary = (
                f"{trial.subjects[part]} is the same in every call, and the reference's is not"
            )
        else:
            numbers = f"{gap.got.value:.3g}, want {gap.want:.3g}"
            summary = f"{text.format(trial.subjects[part])} is {numbers}, over {count} calls"
        trial.fail(part, Kind.RANDOMNESS, summary)


def _gaps(
    mine: Sequence[Mapping[tuple[Part, str], Summary]],
    theirs: Sequence[Mapping[tuple[Part, str], Summary]],
) -> Iterator[Gap]:
    count = len(mine)
    for key, (_, slack) in mine[0].items():
        got, want = (np.sort([each[key].value for each in side]) for side in (mine, theirs))
        lead = max(
            int((np.arange(1, count + 1) - np.searchsorted(upper, lower + slack, "right")).max())
            for lower, upper in ((got, want), (want, got))
        )
        chance = math.comb(2 * count, count - max(lead, 0)) / math.comb(2 * count, count)
        yield Gap(chance, key, Summary(float(np.median(got)), slack), float(np.median(want)))
