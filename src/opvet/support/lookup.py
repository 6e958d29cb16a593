"""The dtypes that one chip claims for an operator, under the name that Paddle's tests use."""

from collections.abc import Sequence

from opvet.devices.names import canonical_device
from opvet.errors import UsageError
from opvet.support import names, sources
from opvet.support.chips import Chips, Table
from opvet.support.model import in_order


class Lookup:
    def __init__(self, paths: Sequence[str], chip: str | None, device: str) -> None:
        """Of several chips, take the one named, or else one with a list, or else `device`'s."""
        chips = Chips(sources.read_whole(paths)).choose([chip] if chip else [])
        chips = [each for each in chips if each.source] or chips
        chips = [each for each in chips if each.device == canonical_device(device)] or chips
        if len(chips) > 1:
            found = " and ".join(each.name for each in chips)
            raise UsageError(f"the claims are those of {found}", "add --opvet-chip NAME")
        self.chip, listed = chips[0].name, chips[0].source
        self._written, self._kernels = Table(), chips[0].claimed
        if listed and listed.ours:
            self._kernels = Table()
            for claim in listed.claims:
                stem = claim.name.removesuffix(names.GRAD)
                kernel = names.KERNELS["paddle"].get(stem) or names.kernel_of_legacy(stem) or stem
                # In a TOML file an operator's claim covers its gradient.
                for name in {kernel + claim.name[len(stem) :], kernel + names.GRAD}:
                    self._kernels.add(name, claim)
        elif listed:
            for claim in listed.claims:
                self._written.add(claim.name, claim)

    def operators(self) -> list[str]:
        return sorted(self._written or {*self._kernels, *filter(self.dtypes, names.LEGACY)})

    def dtypes(self, operator: str) -> list[str]:
        """A list's entry of this very name decides. Without one, those for its kernel do."""
        kernel = names.kernel_of_legacy(operator) or operator
        found = self._written.dtypes(operator) or self._kernels.dtypes(kernel)
        return sorted(found, key=in_order)
