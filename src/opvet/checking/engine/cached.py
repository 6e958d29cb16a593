"""Recognising a wrong result that a kernel has kept from an earlier call."""

import zlib
from collections.abc import Sequence

import numpy as np

from opvet.checking.compare.findings import Finding
from opvet.checking.execute.outcome import WHOLE, KernelRun, Ran
from opvet.dtypes import Array

_REPEATED = "it repeats an earlier call's result, so look for a cache or an ignored argument"
_FEW_VALUES = 4
"""Zeros, or a few small integers, may well come out twice."""


class EarlierResults:
    def __init__(self) -> None:
        self._right: set[tuple[int, ...]] = set()

    def compare(self, run: KernelRun, findings: Sequence[Finding]) -> None:
        """Remember a right result, and say of a wrong one if it was right for other inputs."""
        tensors = run.forward.tensors if isinstance(run.forward, Ran) else {}
        results = {i: t.pieces[WHOLE] for i, t in tensors.items() if t and WHOLE in t.pieces}
        if not (wrong := [finding for finding in findings if not finding.backward]):
            self._right.update(map(_fingerprint, results.values()))
        for finding in wrong:
            values = results.get(finding.tensor)
            telling = values is not None and len(np.unique(values.flat[:64])) > _FEW_VALUES
            if telling and _fingerprint(results[finding.tensor]) in self._right:
                finding.summary += f"; {_REPEATED}"
                # No smaller example shows the cause as well.
                finding.clarity = np.inf


def _fingerprint(values: Array) -> tuple[int, ...]:
    return zlib.crc32(values.tobytes()), *values.shape
