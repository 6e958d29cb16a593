"""Figures and lists as the reports spell them."""

from decimal import Decimal


def percent(part: int, whole: int) -> str:
    """Round down, so that what falls short of a threshold never seems to reach it."""
    return f"{Decimal(part * 10000 // whole).scaleb(-2).normalize():f}%" if whole else "-"


def spans(lines: list[int]) -> str:
    """Write ascending line numbers as 1-3,7."""
    runs: list[list[int]] = []
    for line in lines:
        if runs and runs[-1][-1] == line - 1:
            runs[-1][1:] = [line]
        else:
            runs.append([line])
    return ",".join("-".join(map(str, run)) for run in runs)


def some(paths: list[str]) -> str:
    return ", ".join(paths[:3]) + (f" and {len(paths) - 3} more" if len(paths) > 3 else "")
