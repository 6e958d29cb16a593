"""The error for bad usage or input, and suggestions for mistyped names."""

from collections.abc import Collection, Iterable


class UsageError(Exception):
    """Bad usage or input. The message names the place and the cause; the hint, the fix."""

    def __init__(self, message: str, hint: str | None = None) -> None:
        super().__init__(message, hint)
        self.message = message
        self.hint = hint

    def __str__(self) -> str:
        return f"{self.message}\n  hint: {self.hint}" if self.hint else self.message


def suggest(name: str, known: Iterable[str]) -> str:
    """Name the nearest known name or, where none is near and they are few, all of them."""
    import difflib

    names = {candidate.lower(): candidate for candidate in known}
    few = len(names) <= 16
    if near := difflib.get_close_matches(name.lower(), names, n=1, cutoff=0.6 if few else 0.0):
        return f'did you mean "{names[near[0]]}"?'
    return f"choose from {', '.join(names.values())}" if names else "there are none"


def require_known(what: str, name: str, known: Collection[str]) -> str:
    """Return `name` if it is known, or raise a one-line error with the nearest name."""
    if name not in known:
        raise UsageError(f'unknown {what} "{name}"; {suggest(str(name), known)}')
    return name
