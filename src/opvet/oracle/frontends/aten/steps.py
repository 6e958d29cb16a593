"""What imitating PyTorch's operators needs to know of each. An unknown one is taken for a sum."""

import functools
import re
import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum, auto
from typing import Any

import torch
from torch import Tensor

from opvet.dtypes import DType
from opvet.oracle.frontends.aten import indexing
from opvet.oracle.frontends.aten.twins import is_real


class Kind(Enum):
    VIEW = auto()
    COMPOSITE = auto()
    """Only a name for other operators."""
    FACTORY = auto()
    MOVE = auto()
    """Selects, copies or compares, which adds no error."""
    BASIC = auto()
    """Correctly rounded: + - * /."""
    FUNCTION = auto()
    """Any other elementwise step."""
    PRODUCT = auto()
    SUM = auto()


def _names(text: str) -> re.Pattern[str]:
    return re.compile("|".join(text.split()))


_VIEWS = _names(r"_unsafe_view unsafe_split\w* lift_fresh sym_\w+ is_same_size")
_KINKS = r"""
    relu abs clamp(_min|_max)? hardtanh (hard|soft)shrink threshold maximum minimum fmax fmin
    a?max a?min aminmax (adaptive_)?max_pool\w+
"""
_DECISIONS = r"""
    eq ne lt le gt ge sign sgn signbit heaviside floor ceil trunc round argmax argmin sort topk
    kthvalue (nan)?median mode cumm(ax|in) _cumm(ax|in)_helper nonzero searchsorted bucketize
    hardshrink threshold max min _?unique\w*
"""
_MOVES = _names(
    _KINKS
    + _DECISIONS
    + r"""
    clone _to_copy \w*copy fill zero neg where masked_fill embedding _local_scalar_dense equal
    isnan isinf any all nan_to_num conj_physical complex logical_\w+ _linalg_check_errors
    (select|slice|diagonal|threshold|hardtanh|(hard|soft)shrink)_backward
    """
)
_JUMPS = _names(
    _DECISIONS
    + r"""
    floor_divide remainder fmod frac histc fake_quantize\w+ _prelu_kernel_backward
    (threshold|leaky_relu|elu|hard\w+|softshrink|\w*max_pool\w+|grid_sampler\w+)_backward
    """
)
_BASIC = _names("add sub rsub mul div reciprocal sqrt")
_FUNCTIONS = _names(
    r"""
    (gelu|silu|glu|mish|elu|leaky_relu|softplus|hardswish|hardsigmoid|_prelu_kernel)(_backward)?
    log_sigmoid_(for|back)ward floor_divide polar addcmul addcdiv lerp pow
    """
)
_PRODUCTS = _names(r"mm bmm mv v?dot addmm addmv addbmm baddbmm _?convolution\w* _scaled_mm\w*")
SORTS = {"sort", "topk", "kthvalue"}
VECTORS = {"_linalg_svd": (0, 2), "_linalg_eigh": (1, None), "linalg_eig": (1, None)}
"""Which result has such vectors as its columns, and which has their partners as its rows."""
_SHIFTS = _names("_(safe_|log_)?softmax")
_CENTRES = _names(r"\w*(layer|batch|group)_norm\w* (var|std)(_mean)? _log_softmax")
_LOGARITHMS = _names("logaddexp2? log(cum)?sumexp _logcumsumexp _log_softmax")


@dataclass(frozen=True)
class Profile:
    name: str
    kind: Kind
    jumps: bool
    """A slightly different operand may give a quite different result."""
    shifts: bool
    """It subtracts its row's maximum first, so a large offset costs no accuracy."""
    centres: bool
    """It subtracts a statistic of its row, whose rounding is as if each element were rounded."""
    logarithm: bool
    """It takes the logarithm of a sum near one, so its error is absolute."""
    scatters: bool
    """An argument may turn its moves into sums."""
    custom: bool
    takes_dtype: bool
    written: tuple[tuple[int, str], ...]
    """The places and names of the arguments that it writes to."""
    returns_written: bool


@functools.cache
def profile_of(func: Any) -> Profile:
    schema = func._schema
    name = schema.name.partition("::")[2].removesuffix("_").removeprefix("_foreach_")
    written = tuple(
        (place, argument.name)
        for place, argument in enumerate(schema.arguments)
        # Batch norm's schema does not admit to updating its statistics.
        if (argument.alias_info and argument.alias_info.is_write)
        or (argument.name.startswith("running_") and "backward" not in name)
    )
    return Profile(
        name,
        _kind(func, name),
        jumps=bool(_JUMPS.fullmatch(name)) or schema.overload_name.endswith("_mode"),
        shifts=bool(_SHIFTS.fullmatch(name)),
        centres=bool(_CENTRES.fullmatch(name)) and "backward" not in name,
        logarithm=bool(_LOGARITHMS.fullmatch(name)),
        scatters=any(each.name in ("accumulate", "reduce") for each in schema.arguments),
        custom=func.namespace not in ("aten", "prims"),
        takes_dtype=any(each.name == "dtype" and each.kwarg_only for each in schema.arguments),
        written=written,
        returns_written=any(each.alias_info for each in schema.returns),
    )


def _kind(func: Any, name: str) -> Kind:
    if func.namespace == "prim" or _VIEWS.fullmatch(name) or torch.Tag.inplace_view in func.tags:
        return Kind.VIEW
    if func._can_decompose():
        return Kind.COMPOSITE
    if func.is_view:
        return Kind.VIEW
    if indexing.ignores_values(func):
        return Kind.FACTORY
    if _MOVES.fullmatch(name) or indexing.MOVERS.fullmatch(name):
        return Kind.MOVE
    if _BASIC.fullmatch(name):
        return Kind.BASIC
    if torch.Tag.pointwise in func.tags or _FUNCTIONS.fullmatch(name):
        return Kind.FUNCTION
    return Kind.PRODUCT if _PRODUCTS.fullmatch(name) else Kind.SUM


def sums(func: Any, args: Any, kwargs: Any) -> bool:
    profile = profile_of(func)
    adds = profile.scatters and indexing.accumulates(func, args, kwargs)
    return adds or profile.kind in (Kind.PRODUCT, Kind.SUM)


def result_type(profile: Profile, reals: Sequence[Tensor], given: Sequence[Any]) -> torch.dtype:
    """The type that PyTorch gives a step's real results, or that of their parts if complex."""
    for asked in given:
        if isinstance(asked, torch.dtype) and (asked.is_floating_point or asked.is_complex):
            return asked.to_real()
    # Norms take float32 parameters beside a half input. A 0-d operand counts as a number.
    deciding = reals[:1] if "norm" in profile.name else [x for x in reals if x.ndim] or reals
    types = {x.dtype.to_real() for x in deciding}
    widest = max(types, key=lambda dtype: dtype.itemsize)
    return torch.float32 if len(types) > 1 and widest.itemsize < 4 else widest


def terms(
    func: Any, args: Any, kwargs: Any, reals: Sequence[Tensor], results: Sequence[Tensor]
) -> int:
    """About how many terms each result adds up."""
    profile = profile_of(func)
    if profile.kind is Kind.PRODUCT and "convolution" not in profile.name:
        return reals[0 if profile.name.startswith("_scaled_mm") else -2].shape[-1]
    if profile.kind is Kind.PRODUCT:
        first, weight = reals[0], reals[2 if "backward" in profile.name else 1]
        positions = first.numel() // max(first.shape[1], 1) if "backward" in profile.name else 0
        return max(weight.shape[1:].numel(), positions)
    largest = max(reals, key=Tensor.numel)
    fewest = min((each.numel() for each in results if each.numel()), default=1)
    if largest.numel() >= 2 * fewest or not largest.ndim:
        return largest.numel() // fewest
    axis = indexing.by_name(func, args, kwargs).get("dim")
    return largest.shape[axis if isinstance(axis, int) and abs(axis) < largest.ndim else -1]


def with_signs_of(
    theirs: Sequence[Tensor], results: Sequence[Tensor], profile: Profile
) -> tuple[Tensor, ...]:
    """Either sign of a singular vector or an eigenvector is right, and float64 may choose the
    other one. Keep to the signs that PyTorch gives in the reference's own type."""
    position, partner = VECTORS[profile.name]
    aligned = list(results)
    if results[position].numel():
        overlap = (results[position].conj() * theirs[position]).sum(-2, keepdim=True)
        signs = torch.where(overlap == 0, 1, overlap.sgn())
        aligned[position] = results[position] * signs
        if partner is not None:
            count = min(results[partner].shape[-2], signs.shape[-1])
            aligned[partner][..., :count, :] *= signs.mH[..., :count, :]
    return tuple(aligned)


def checksum(so_far: int | None, results: Sequence[Tensor], profile: Profile) -> int | None:
    """Add a step's decisions: its integers and booleans, or the zeros of a masked gradient."""
    decided = [x for x in results if isinstance(x, Tensor) and not is_real(x)]
    decided = decided or [x == 0 for x in results if profile.name == "threshold_backward"]
    if so_far is None or not decided or decided[0].is_quantized or decided[0].is_sparse:
        return None
    return zlib.crc32(b"".join(x.numpy(force=True).tobytes() for x in decided), so_far)


def fits(narrow: DType, wide: DType) -> bool:
    return narrow.precision <= wide.precision and narrow.max_exponent <= wide.max_exponent
