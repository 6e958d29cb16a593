"""The numbers that sum up one draw of a random kernel, against a model of the reference's."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from opvet.dtypes import Array, DType
from opvet.oracle.sampled import Part
from opvet.oracle.sampled.run import Upstream

Draw = Mapping[Part, Array]
_MOST_SIGMAS = 6
_FEWEST_FOR_A_PATTERN = 64


class Summary(NamedTuple):
    value: float
    slack: float
    """How far rounding errors may shift it."""


def _flat(values: Array) -> Array:
    """A complex number counts as its two parts."""
    kind = complex if values.dtype.kind == "c" else float
    return np.ascontiguousarray(values, kind).reshape(-1).view(float)


class _Elements:
    """What the reference's draws show of each element of one tensor."""

    def __init__(
        self,
        draws: Sequence[Array],
        errors: Sequence[tuple[Array, Array]],
        earlier: Sequence[Array],
        dtype: DType,
        held: DType,
    ) -> None:
        values = np.stack(list(map(_flat, draws)))
        self.known = (np.abs(values) < (dtype.largest / 4 if dtype.inexact else np.inf)).all(0)
        self._typical = (
            float(np.sqrt(np.square(values[:, self.known]).mean())) if self.known.any() else 0
        )
        self._least = dtype.smallest_normal if dtype.inexact else 0
        self._relative, self._flips = 16 * held.unit * dtype.inexact, 0.0
        if errors:
            self._measure_rounding(errors, dtype, held)
        self._infinities = np.unique(values[np.isinf(values)])
        largest = np.abs(values).max(where=np.isfinite(values), initial=0)
        # Indexing would store it by columns, which makes each reduction many times slower.
        self._values = values = values.compress(self.known, axis=1)
        self._mean, deviation = values.mean(0), values.std(0)
        tolerance = self._tolerance(np.abs(values).max(0))
        self._per_sigma = np.where(deviation > 2 * tolerance, 1 / deviation, 0)
        self._slack = self._mean_of(tolerance * self._per_sigma) + _MOST_SIGMAS * self._flips
        step = dtype.spacing(np.abs(values).max(0)) if dtype.inexact else 1
        # A flipped decision may take an element anywhere in the range of the whole tensor.
        self._reach = (2 * largest if self._flips else np.ptp(values, axis=0)) + step + tolerance
        self._earlier = np.stack([_flat(each)[self.known] for each in earlier])
        self._lean = self.scores(self._earlier).mean(0)

    def _measure_rounding(
        self, errors: Sequence[tuple[Array, Array]], dtype: DType, held: DType
    ) -> None:
        """Rounding moves most values a little, and flips the decisions of a few."""
        precise, noisy = (np.stack(list(map(_flat, side))) for side in zip(*errors, strict=True))
        moved = np.where(precise == noisy, 0, np.nan_to_num(np.abs(noisy - precise), nan=np.inf))
        shares = (moved / (np.abs(precise) + self._typical))[self.known & (precise != 0)]
        # The nudge that breaks ties is no rounding error.
        rounds = (
            dtype.inexact
            and shares.size
            and np.quantile(shares, 0.9) > 2.0**-40 * (dtype.precision < 53)
        )
        usual = max(3 * float(np.quantile(shares, 0.9)), 2 * held.unit, dtype.unit) if rounds else 0
        self._relative = min(usual, 64 * max(held.unit, dtype.unit) + 1e-3)
        flipped = moved > self._tolerance(precise) + np.abs(precise) * 2.0**-40
        self.known &= flipped.mean(0) <= 0.1
        self._flips = self._mean_of(flipped[:, self.known])

    def _tolerance(self, values: Array) -> Array:
        return np.asarray(self._relative * (np.abs(values) + self._typical) + self._least)

    @staticmethod
    def _mean_of(values: Array) -> float:
        return float(values.mean()) if values.size else 0.0

    def scores(self, values: Array) -> Array:
        """In standard deviations from the mean, and 0 for the elements that hardly vary."""
        scores = (values - self._mean) * self._per_sigma
        # fmin takes NaN to the limit too.
        return np.asarray(np.maximum(np.fmin(scores, _MOST_SIGMAS), -_MOST_SIGMAS))

    def summaries(self, values: Array) -> Iterator[tuple[str, Summary]]:
        # The model's values are finite, so any other is infinitely far from them.
        finite, scores, mean = np.isfinite(values), self.scores(values), self._mean_of
        tolerance = self._tolerance(np.where(finite, values, 0))
        excess = self._values - np.where(finite, values, np.inf)
        np.abs(excess, out=excess)
        excess -= tolerance
        equal, beyond = np.count_nonzero(excess <= 0) / max(excess.size, 1), excess.min(0)
        # Values that are spread out fall on either side of the tolerance by rounding alone.
        edge = mean(np.abs(excess, out=excess).min(0) < tolerance / 3)
        share, slack = 2 * self._flips + 1e-12, self._slack + 1e-12
        masked = np.isin(values, self._infinities)
        yield "the share of {} that is not finite", Summary(mean(~finite & ~masked), 1e-12)
        yield (
            "the share of {} that the reference never drew",
            Summary(mean(beyond > 0), share + edge),
        )
        yield "the mean of {}, in deviations from the reference's,", Summary(mean(scores), slack)
        yield (
            "the magnitude of {}, in deviations from the reference's,",
            Summary(mean(scores * np.sign(self._mean)), slack),
        )
        yield "the variance of {}, in the reference's,", Summary(mean(scores**2), 3 * slack)
        yield "the mean probability of the values of {}", Summary(equal, share + edge)
        away = (beyond / self._reach).max(where=~masked | (not self._flips), initial=0)
        yield (
            "the log distance of the furthest element of {} from any right value",
            Summary(min(float(np.log2(1 + away)), 64), 0.25),
        )
        if len(scores) >= _FEWEST_FOR_A_PATTERN and scores.any():
            # Slow to import, but unlike NumPy it keeps the costly plan of an odd length.
            from scipy import fft

            # An approximate generator, as one in a half type is, may show a trace of that.
            centred = (scores - scores.mean()).astype(np.float32)
            echo = fft.irfft(np.abs(fft.rfft(centred)) ** 2, len(scores))
            peak = float(np.abs(echo[1:]).max() / (echo[0] or 1))
        else:
            peak = 0.0
        yield "the correlation between the elements of {}", Summary(peak, slack + 0.02)
        # The kernel's earlier draws tell where to look for a fault that the sums above cancel.
        lean = mean(scores * self._lean) / (mean(np.abs(self._lean)) or 1)
        yield "the bias of {}, where earlier calls showed one,", Summary(lean, 2 * slack)
        again = mean(np.abs(self._earlier - values) <= tolerance) - equal
        yield (
            "the excess of values of {} that repeat those of earlier calls",
            Summary(again, 2 * (share + edge)),
        )


class Model:
    """The elements of every tensor, and how each gradient goes with the results of its own draw."""

    def __init__(
        self,
        draws: Sequence[Draw],
        errors: Sequence[tuple[Draw, Draw]],
        earlier: Sequence[Draw],
        dtypes: Mapping[Part, DType],
        held: DType,
        inputs: Sequence[Array],
        upstream: Upstream | None,
    ) -> None:
        """`errors` pairs precise draws with noisy ones. `earlier` are the kernel's own."""
        self._inputs, self._upstream = inputs, upstream or ()
        self._elements = {
            part: _Elements(
                [each[part] for each in draws],
                [(precise[part], noisy[part]) for precise, noisy in errors],
                [each[part] for each in earlier],
                dtype,
                held,
            )
            for part, dtype in dtypes.items()
        }
        self._elements = {part: each for part, each in self._elements.items() if each.known.any()}
        self._couplings = {
            part: np.mean([self._products(each, part) for each in draws], 0)
            for part in self._elements
            if part.backward and Part(False, 0) in self._elements
        }

    def judged(self, part: Part) -> int:
        return int(self._elements[part].known.sum()) if part in self._elements else 0

    def summaries(self, draw: Draw, only: Part | None = None) -> dict[tuple[Part, str], Summary]:
        found: dict[tuple[Part, str], Summary] = {}
        for part, elements in self._elements.items():
            if only in (None, part):
                values = _flat(draw[part])[elements.known]
                found |= {(part, text): each for text, each in elements.summaries(values)}
        for part, usual in self._couplings.items() if only is None else ():
            agreement = np.vdot(self._products(draw, part), usual) / (np.vdot(usual, usual) or 1)
            found[part, "the agreement of {} with the result's own random numbers"] = Summary(
                float(agreement), 0.1
            )
        return found

    def _products(self, draw: Draw, gradient: Part) -> Array:
        """Of the scores of the first result and of a gradient: by element, or else in sum."""

        def scores(part: Part) -> Array:
            elements = self._elements[part]
            whole = np.zeros(elements.known.shape)
            whole[elements.known] = elements.scores(_flat(draw[part])[elements.known])
            return whole

        result, given = Part(False, 0), self._upstream[0]
        ours, theirs = scores(result), scores(gradient)
        by_element = ours * theirs if ours.shape == theirs.shape else np.zeros(0)
        if given is None:
            return by_element
        weights = np.sign(_flat(given)), np.sign(_flat(self._inputs[gradient.position]))
        total = np.sign(ours @ weights[0]) * np.sign(theirs @ weights[1])
        return np.append(by_element, total * max(len(by_element) / 64, 1) ** 0.5)
