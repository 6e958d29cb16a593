"""Patterns of input values, each aimed at a kind of fault."""

import functools
import math
from collections.abc import Callable, Mapping

import numpy as np

from opvet.dtypes import BFLOAT16, FLOAT4, FLOAT8S, FLOAT16, Array, DType, Minifloat
from opvet.inputs import rounding
from opvet.inputs.draw import Draw, Pattern
from opvet.inputs.specs import TensorSpec
from opvet.inputs.structures import positions


@functools.cache
def _special(dtype: DType) -> Array:
    edge = math.log(dtype.largest)
    sizes = [0, 0.5, 1, 2, 3, np.inf, dtype.largest, dtype.smallest, dtype.smallest_normal]
    others = [np.nan, dtype.largest * 0.3, dtype.largest**0.52, 2**-10, 0.1, 1 + 2 * dtype.unit]
    limits = [dtype.unit - 1, edge - 0.3, edge + 0.3, -edge - 3, dtype.smallest_normal / 3]
    return np.array([*sizes, *np.negative(np.array(sizes)), *others, *limits])


_LANDMARKS = np.array([0, 0.5, 1, 2, 3, 6, 20, 90]) * np.array([[1], [-1]])
_LANDMARKS = np.append(_LANDMARKS, [0.1, 1e-3, 4, 21, 1000])


def _marked(*marks: Callable[[Array, int], None]) -> Pattern:
    """Normal rows, each changed by the next of the marks at a random place."""

    def pattern(draw: Draw) -> Array:
        out = draw.normal()
        start = int(draw.rng.integers(len(marks))) if draw.rows < len(marks) else 0
        for number, row in enumerate(out[:64], start):
            marks[number % len(marks)](row, int(draw.rng.integers(draw.n)))
        return out

    return pattern


def _put(value: float, where: Callable[[int], object]) -> Callable[[Array, int], None]:
    return lambda row, place: row.__setitem__(where(place), value)  # type: ignore[call-overload]


def _both_infinities(row: Array, place: int) -> None:
    row[place], row[place - 1] = np.inf, -np.inf


def _mask_all_but_the_end(row: Array, _: int) -> None:
    row[: -1 - len(row) // 16] = -np.inf


def _sprinkled(*marks: float) -> Pattern:
    def pattern(draw: Draw) -> Array:
        out = draw.normal()
        out.flat[draw.rng.integers(out.size, size=len(marks))] = marks
        return out

    return pattern


def _spiked(draw: Draw) -> Array:
    out = draw.normal()
    out[:, 0], out[:, -1] = 7, 8
    return out


def _sparse(draw: Draw) -> Array:
    """Few terms give a long sum the tight bound of a short one."""
    keep = draw.uniform(0, draw.n) < 6
    keep[:, -1] = True
    return np.where(keep, draw.normal(), 0.0)


def _factors(draw: Draw) -> Array:
    """The longer the row, the nearer to one, so that its product stays in range."""
    sizes = np.exp2(draw.normal() * min(1, 2 / math.sqrt(draw.n)))
    return draw.signed(sizes * (math.sqrt(0.5) if draw.dtype.kind == "c" else 1))


def _spoiled_factors(draw: Draw) -> Array:
    spoiled = REALS["spoiled rows"](draw)
    return np.where(np.isfinite(spoiled), _factors(draw), spoiled)


def _one_place(draw: Draw) -> Array:
    """Mark a place in each row. The first row's is its end, which a lost tail would miss."""
    places = np.append(draw.n - 1, draw.rng.integers(draw.n, size=draw.rows - 1))
    return np.asarray(np.arange(draw.n) == places[:, None])


def _with_zeros(values: Array, draw: Draw) -> Array:
    """The gradient of a product has a formula for no zero, for one, and for several."""
    counts = (np.arange(draw.rows)[:, None] + 1) % 3
    return np.where(np.argsort(draw.uniform(0, 1)) < counts, 0, values)


def _every_half(draw: Draw) -> Array:
    bits = np.resize(np.arange(2**16, dtype=np.uint16), (draw.rows, draw.n))
    with np.errstate(invalid="ignore"):
        return (bits.view(np.float16) if draw.dtype is FLOAT16 else BFLOAT16.decode(bits)) * 1.0


def _mentioned(draw: Draw) -> Array:
    """On, beside and beyond each of the reference's constants, among normal values."""
    factors = [
        1,
        -1,
        *(sign * (1 + step * draw.dtype.unit) for step in (-2, 2) for sign in (1, -1)),
    ]
    table = np.outer([*factors, 0.5, -0.5, 2, -2], draw.mentioned or [1]).ravel()
    out = draw.normal()
    table = table[np.abs(table) < draw.dtype.largest][: out.size]
    count = max(out.size // 2, len(table))
    out.flat[draw.rng.permutation(out.size)[:count]] = np.resize(table, count)
    return out


def _huge(part: float) -> Pattern:
    # float16 squares overflow float16 here, but not the float32 that holds them.
    return lambda d: d.uniform(-1, 1) * (3e4 if d.dtype is FLOAT16 else d.dtype.largest**part)


REALS: dict[str, Pattern] = {
    "normal": Draw.normal,
    "nonzero": lambda d: d.signed(d.uniform(0.25, 2)),
    "positive": lambda d: d.uniform(0.5, 1.5),
    "negative": lambda d: d.uniform(-6, -1),
    "sweep": lambda d: d.uniform(-20, 20),
    "large": lambda d: d.signed(d.uniform(10, 1.2 * max(90, math.log(d.dtype.largest)))),
    "large positive": lambda d: d.uniform(1000, 3000),
    "large negative": lambda d: d.normal() * 4 - 2e4,
    "huge": _huge(0.22),
    "huger": _huge(0.45),
    "lowest": lambda d: d.uniform(-0.99, -0.5) * d.dtype.largest,
    "small": lambda d: d.normal() * 1e-3,
    "tiny": lambda d: d.signed(d.powers(-0.85, -0.1)),
    "wide": lambda d: d.signed(d.powers(-0.85, 0.85)),
    "varied": lambda d: d.signed(np.exp2(d.uniform(-7, 7))),
    "varied positive": lambda d: np.exp2(d.uniform(-7, 7)),
    "near one": lambda d: 1 + d.normal() * d.dtype.unit**0.5,
    "offset": lambda d: d.normal() + 2.0 ** (d.dtype.precision // 2),
    "tied": lambda d: d.whole(-1, 2) * 1.0,
    "whole": lambda d: d.whole(-4, 4) * 1.0,
    "zeros": lambda d: np.zeros((d.rows, d.n)),
    "constant": lambda d: np.repeat(d.normal()[:, :1], d.n, 1),
    "spiked": _spiked,
    "sparse": _sparse,
    "landmarks": lambda d: d.crossed(_LANDMARKS),
    "special": lambda d: d.crossed(_special(d.dtype.real)),
    "halfway": rounding.halfway,
    "float8 ties": rounding.float8_ties,
    "int8 thresholds": rounding.thresholds(127, None),
    "int4 thresholds": rounding.thresholds(7, None),
    "float8 thresholds": rounding.thresholds(FLOAT8S[0].largest, FLOAT8S[0]),
    "float4 thresholds": rounding.thresholds(FLOAT4.largest, FLOAT4),
    "blocks": rounding.blocks,
    "near halves": rounding.near_halves,
    "factors": _factors,
    "factors and zeros": lambda d: _with_zeros(_factors(d), d),
    "spoiled factors": _spoiled_factors,
    "one zero": lambda d: np.where(_one_place(d), 0, d.signed(d.uniform(0.25, 2))),
    "one nonzero": lambda d: np.where(_one_place(d), d.signed(d.uniform(0.25, 2)), 0),
    "every half": _every_half,
    "ascending": lambda d: np.sort(d.normal() * 4),
    "descending": lambda d: -np.sort(d.normal() * 4),
    "clustered": lambda d: d.whole(1, 2) * (1 + d.uniform(0, 64) * max(d.dtype.unit, 2**-16)),
    "mentioned": _mentioned,
    "partly masked": _marked(
        _mask_all_but_the_end,
        _put(-np.inf, lambda place: slice(place + 1, None)),
        _put(-np.inf, lambda place: slice(0, -1, 2)),
        _put(-np.inf, lambda place: slice(place)),
    ),
    "masked early": _marked(_mask_all_but_the_end),
    "masked": _marked(
        _mask_all_but_the_end,
        _put(-np.inf, lambda place: slice(place + 1, None)),
        _put(-np.inf, lambda place: slice(1, None, 2)),
        _put(-np.inf, lambda place: slice(None)),
        _put(-1e4, lambda place: slice(place)),
    ),
    "spoiled rows": _marked(
        _put(np.nan, lambda place: 0),
        _put(np.inf, lambda place: place),
        _put(np.nan, lambda place: -1),
        _put(-np.inf, lambda place: place),
        _put(np.nan, lambda place: place),
        _both_infinities,
        _put(-np.inf, lambda place: slice(None)),
        _put(np.inf, lambda place: -1),
    ),
    "spoiled": _sprinkled(np.nan, np.inf, -np.inf),
    "nan": _sprinkled(np.nan, np.nan),
    "infinite": _sprinkled(np.inf, -np.inf),
}

_NON_FINITE = frozenset(
    {
        "special",
        "every half",
        "masked early",
        "partly masked",
        "masked",
        "spoiled rows",
        "spoiled factors",
        "spoiled",
        "nan",
        "infinite",
    }
)
_WIDE_INTEGERS = _NON_FINITE | {"large", "huge", "huger", "lowest", "wide", "varied", "spiked"}
_INTEGER_RANGES = {
    "negative": (-9, -1),
    "positive": (1, 9),
    "tied": (-1, 2),
    # Only a row with no 0, 1 or -1 shows that a minimum or maximum was padded with one of those.
    "large positive": (20, 60),
    "large negative": (-60, -20),
}


MEETINGS: dict[str, Callable[[Array, int], Array | float]] = {
    "zero": lambda first, number: 0.0,
    "equal": lambda first, number: first,
    "opposite": lambda first, number: first * (-1) ** number,
    "large": lambda first, number: np.copysign(200.0, first.real),
    "masked": lambda first, number: -np.inf,
}
"""What several inputs hold at matching positions, given the first one's values and their number."""


def is_finite(*patterns: str | None) -> bool:
    return not any(_NON_FINITE.intersection(names.split(", ")) for names in patterns if names)


def _rows(names: str, draw: Draw) -> Array:
    def one(name: str, part: Draw) -> Array:
        return REALS[name](part) if draw.dtype.inexact else _integers(name, part)

    if len(patterns := names.split(", ")) == 1:
        return one(names, draw)
    out = np.empty((draw.rows, draw.n), float if draw.dtype.inexact else draw.dtype.holder)
    for row, name in enumerate(patterns[: draw.rows]):
        rows = out[row :: len(patterns)]
        rows[...] = one(name, Draw(draw.rng, len(rows), draw.n, draw.dtype, draw.position))
    return out


def _integers(name: str, draw: Draw) -> Array:
    if name in ("one zero", "one nonzero"):
        return np.asarray(_one_place(draw) == (name == "one nonzero"), draw.dtype.holder)
    if name.startswith("factors"):
        # Odd numbers, whose product never wraps around to zero.
        odd = draw.whole(0 if draw.dtype.kind == "u" else -2, 1) * 2 + 1
        return (odd if name == "factors" else _with_zeros(odd, draw)).astype(draw.dtype.holder)
    if draw.dtype.packed:
        # Every code is as ordinary as any other.
        return draw.whole(*draw.dtype.limits).astype(draw.dtype.holder)
    if draw.dtype.kind == "b":
        return draw.uniform(0, 1) < (0.1 if name in ("sparse", "negative", "zeros") else 0.5)
    holder, limits = draw.dtype.holder, np.iinfo(draw.dtype.holder)
    if name == "special":
        edges = [s * (2**b + 1) for b in (7, 15, 24, 31, 32, 53) for s in (1, -1)]
        table = [*range(-3, 4), 7, -7, limits.min, limits.min + 1, limits.max, *edges]
        return draw.crossed(np.array([v for v in table if limits.min <= v <= limits.max], holder))
    if name in _WIDE_INTEGERS:
        values = draw.rng.integers(limits.min, limits.max, (draw.rows, draw.n), holder, True)
        return np.asarray(values >> draw.whole(0, limits.bits - 2).astype(holder))
    values = draw.whole(*_INTEGER_RANGES.get(name, (-9, 9)))
    return (np.abs(values) if draw.dtype.kind == "u" else values).astype(holder)


def _scaled_into(values: Array, most: float) -> Array:
    """A large offset stays large against its noise, so a limit hides no cancellation."""
    tops = np.abs(values).max(1, keepdims=True, where=np.isfinite(values), initial=most)
    return np.asarray(np.clip(values * (most / tops), -most, most))


def _inside(values: Array, tensor: TensorSpec, draw: Draw) -> Array:
    """Replace the values outside the tensor's range with ones inside it, the ends included."""
    low = -np.inf if tensor.low is None else tensor.low
    high = np.inf if tensor.high is None else tensor.high
    if draw.dtype.inexact:
        # The nearest number of the type may lie just outside.
        ends = draw.dtype.round(np.array([low, high])).astype(float)
        step = draw.dtype.spacing(np.where(np.isfinite(ends), ends, 0))
        low, high = ends[0] + step[0] * (ends[0] < low), ends[1] - step[1] * (ends[1] > high)
    if math.isfinite(low) and math.isfinite(high):
        spare = np.clip(draw.uniform(-0.02, 1.02), 0, 1) * (high - low) + low
    else:
        size = np.abs(np.nan_to_num(values.astype(float), posinf=0, neginf=0))
        spare = low + size if math.isfinite(low) else high - size
    if not draw.dtype.inexact:
        spare = np.clip(np.rint(spare), np.ceil(low), np.floor(high)).astype(values.dtype)
    return np.where((values >= low) & (values <= high), values, spare)


def generate(
    name: str,
    tensor: TensorSpec,
    dtype: DType,
    rng: np.random.Generator,
    position: int = 0,
    sizes: Mapping[str, int] = {},
) -> Array:
    """Fill a tensor with a pattern, rounded to the type. `sizes` are those of the dimensions."""
    shape = tensor.shape
    if tensor.fixed is not None:
        return dtype.round(tensor.fixed)
    if (count := math.prod(shape)) == 0:
        return np.zeros(shape, dtype.holder)
    along = sorted({axis % len(shape) for axis in tensor.along}) if shape else []
    order = [axis for axis in range(len(shape)) if axis not in along] + along
    n = math.prod(shape[axis] for axis in along)
    draw = Draw(rng, count // n, n, dtype, position, tensor.mentioned)
    if tensor.index:
        values = positions(name, (draw.rows, n), sizes[tensor.index], rng, (tensor.low or 0) < 0)
    elif name == "normal" and tensor.usual is not None:
        values = rng.choice(tensor.usual, (draw.rows, n))
    else:
        values = _rows(name, draw)
        if name == "normal" and tensor.scale != 1 and dtype.inexact:
            values = values * tensor.scale
        if tensor.most and dtype.inexact:
            values = _scaled_into(values, tensor.most * (1 - 2 * dtype.unit))
        if tensor.mirrored:
            values = np.abs(values) * (-1 if tensor.high is not None and tensor.high <= 0 else 1)
        if tensor.low is not None or tensor.high is not None:
            values = _inside(values, tensor, draw)
        if dtype.kind == "c":
            values = values + 1j * _rows(name, draw)
    if tensor.structure:
        values = tensor.structure.impose(values, name, sizes, rng)
    if tensor.extras:
        extras = rng.choice(tensor.extras, values.shape).astype(values.dtype)
        values = np.where(draw.uniform(0, 1) < 0.2, extras, values)
    if isinstance(dtype, Minifloat) and not dtype.infinities:
        values = np.where(np.isinf(dtype.round(values)), np.nan, values)
        values = values if dtype.bits == 8 else np.nan_to_num(values, nan=dtype.largest)
    values = dtype.round(values).reshape([shape[axis] for axis in order])
    return values if order == sorted(order) else values.transpose(np.argsort(order)).copy()
