"""What an error from a kernel means. A framework often says that only in the error's text, so
this is the one place that reads it."""

import re
import traceback
from enum import Enum, auto

import numpy as np


class NoGradient(Exception):
    """The kernel has no backward pass."""


class Cause(Enum):
    FAULT = auto()
    REFUSAL = auto()
    """The kernel does not take the dtype or, in a backward pass, has no gradient."""
    OUTSIDE_AUTOGRAD = auto()
    """The kernel objects to inputs that need a gradient."""
    ILL_CONDITIONED = auto()
    """A factorisation has given up on its matrix."""
    OUT_OF_MEMORY = auto()


_TYPES = r"dtype|\btypes?\b|half|double|float|complex|\b(u?int|fp|bf)\d+|bool"
_REFUSAL = re.compile(rf"implemented|support|{_TYPES}", re.I)
_TYPE = re.compile(rf"{_TYPES}|'(Long|Int|Short|Char|Byte)'", re.I)
_STATEMENT = re.compile(
    r"implemented|support|\b(only|must|expect\w*|requires?|needs?|(invalid|wrong) d?type)\b", re.I
)
# Two tensors inside the kernel that disagree are its own fault, and so is a wrong call.
_ACCIDENT = re.compile(
    r"(?i:expected scalar type|same (d?type|scalar type)|should be the same)"
    r"|argument|NoneType|operand type"
)
_TEMPLATE_ARGUMENTS = re.compile(r"\w<[^ ][^>]*>")
_REFUSING = (RuntimeError, TypeError, ValueError, AssertionError, KeyError)


def unwrapped(error: BaseException) -> BaseException:
    """Triton wraps an error once for each function that it passes through, in a text that is
    mostly source code."""
    while type(error).__module__.startswith("triton.") and error.__cause__:
        error = error.__cause__
    stated = type(error).__module__.startswith("triton.") and getattr(error, "error_message", None)
    return ValueError(stated) if stated else error


def usual_cause(error: BaseException, own: bool, backward: bool) -> Cause:
    """See `Backend.classify`."""
    error = unwrapped(error)
    text = str(error)
    if isinstance(error, MemoryError) or ("memory" in text and "alloc" in text):
        return Cause.OUT_OF_MEMORY
    if isinstance(error, np.linalg.LinAlgError):
        return Cause.ILL_CONDITIONED
    if isinstance(error, NotImplementedError):
        # Inside a user's backward pass, it may come from one step of it.
        refuses = own or not backward or not text or "backward" in text.lower()
    else:
        # A framework may have a gradient in fewer dtypes than the operator itself.
        refuses = isinstance(error, NoGradient) or ((own or not backward) and _declines(error, own))
    return Cause.REFUSAL if refuses else Cause.FAULT


def _declines(error: BaseException, own: bool) -> bool:
    """A user's kernel must say that it does not take a type. A failed launch merely names one."""
    text = str(error)
    if isinstance(error, AssertionError):
        # An assertion on a type is a statement in itself.
        text += f" only {traceback.extract_tb(error.__traceback__)[-1].line or ''}"
    if not isinstance(error, _REFUSING) or _ACCIDENT.search(text) or not _REFUSAL.search(text):
        return False
    prose = _TEMPLATE_ARGUMENTS.sub(" ", text)
    # With a KeyError, a table of kernels by type has no entry for this one.
    stated = isinstance(error, KeyError) or _STATEMENT.search(prose)
    return own or bool(stated and _TYPE.search(prose))
