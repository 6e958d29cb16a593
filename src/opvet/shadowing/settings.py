"""What a user can say about a shadowed run. Nothing here loads a numeric library."""

from msgspec import Struct

from opvet.errors import UsageError


class Settings(Struct, frozen=True, kw_only=True):
    """docs/shadow.md explains each."""

    every: int | None = None
    arithmetic: tuple[str, ...] = ()
    strict: bool = False
    watch_nan: bool = True
    save: str | None = None
    save_values: bool = False
    scripts: str | None = None

    def __post_init__(self) -> None:
        if self.every is not None and not (isinstance(self.every, int) and self.every >= 1):
            raise UsageError(f"every must be a whole number from 1, not {self.every!r}")
        if self.save_values and not self.save:
            raise UsageError("there is no folder for the values", "add --save DIR")
