"""Which of MIOpen's solvers have parameters to tune, as of October 2024."""

import re
from functools import cache

_TUNABLE = re.compile(
    r"Conv(Asm(3x3U|1x1U|1x1UV2|BwdWrW1x1|BwdWrW3x3)|OclDirectFwd(1x1)?|OclBwdWrW2<.*"
    r"|BinWinogradRxSf(2x3|3x2)|MPBidirectWinograd_xdlops.*|CkIgemmFwdV6r1DlopsNchw|MlirIgemm.*"
    r"|HipImplicitGemm.*|AsmImplicitGemmGTCDynamic((Fwd|Bwd|Wrw)XdlopsNHWC|FwdDlopsNCHWC))"
)
_FIXED = re.compile(
    r"fft|Gemm(Fwd|Bwd|Wrw).*|Conv(DirectNaive.*|Asm(5x10|7x7).*|AsmImplicitGemmV4R1Dynamic.*"
    r"|AsmImplicitGemmGTCDynamic(Fwd|Bwd|Wrw)Xdlops|BinWinograd(3x3U|RxS|RxSf2x3g1)"
    r"|MPBidirectWinograd<.*|Winograd3x3MultipassWrW.*|WinoFuryRxS.*|OclDirectFwd(11x11|Gen)"
    r"|OclBwdWrW(1x1|53|2NonTunable))"
)


@cache
def is_tunable(solver: str) -> bool | None:
    """None for a solver that is newer, or was removed long ago."""
    if _TUNABLE.fullmatch(solver):
        return True
    return False if _FIXED.fullmatch(solver) else None
