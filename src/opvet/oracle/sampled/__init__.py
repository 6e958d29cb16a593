"""The sampled error model: a kernel may err as much as runs with imitated rounding do."""

from opvet.oracle.sampled.comparison import Leeway, leeway_for, plainly_close
from opvet.oracle.sampled.imitations import Imitations
from opvet.oracle.sampled.ruling import Ruling, SampledTest
from opvet.oracle.sampled.run import Part, Run

__all__ = [
    "Imitations",
    "Leeway",
    "Part",
    "Ruling",
    "Run",
    "SampledTest",
    "leeway_for",
    "plainly_close",
]
