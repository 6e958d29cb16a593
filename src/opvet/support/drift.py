"""Comparing op lists, kernel registrations, chips and revisions, with no device."""

from collections.abc import Collection, Iterator, Sequence

from opvet.results import Result
from opvet.support import names
from opvet.support.aten import keys
from opvet.support.chips import Chip, Chips, Kernels, Table, places
from opvet.support.conditions import compatible, describe, opposite
from opvet.support.findings import conclude
from opvet.support.model import ANY, EVERY, StatedClaim, in_order


class Drift:
    """Compares each chosen chip's claims with its kernels, the CPU, its peers and its past."""

    def __init__(
        self,
        all_chips: Chips,
        chips: Sequence[Chip],
        before: Chips | None,
        fail_on: Collection[str],
    ) -> None:
        self._all_chips, self._chips, self._before, self._fail_on = (
            all_chips,
            chips,
            before,
            fail_on,
        )
        self._unread = {
            kernel
            for each in all_chips.sources.unread
            for kernel in (each.name, names.kernel_of_legacy(each.name))
        }
        self._trees: dict[str, set[str]] = {}
        for each in all_chips.sources.registrations:
            self._trees.setdefault(each.claim.name, set()).add(each.tree)

    def results(self) -> Iterator[Result]:
        for chip in self._chips:
            yield from _Comparison(
                chip, self._cpu(chip), self._peers(chip), self._earlier(chip), self
            ).results(self._fail_on, quiet=self._is_reference(chip))

    def gaps(self) -> Iterator[str]:
        """Comparisons that were evidently meant, and lacked one side."""
        for chip in self._chips:
            # The KP list lies in the folder of the others, and its kernels do not.
            incidental = chip.device == "kps" and len(self._chips) > 1
            if chip.source and self._all_chips.devices and not (chip.kernels.ported or incidental):
                device = chip.device or "its device"
                yield f"{chip.name} was held to no kernel: the sources register none for {device}"
        if self._before and not any(map(self._earlier, self._chips)):
            theirs = ", ".join(chip.name for chip in self._before.chips)
            yield f"no chip here is among those of --against, which has {theirs}"

    def _is_reference(self, chip: Chip) -> bool:
        """Whether it serves only for comparison, so that just its mismatches are reported."""
        if chip.source:
            return False
        listed = any(each.source for each in self._chips)
        return listed or (chip.device == "cpu" and len(self._chips) > 1)

    def _cpu(self, chip: Chip) -> Kernels | None:
        # The KP list names the few operators that prefer another kernel, not all that the chip has.
        if chip.device in ("cpu", "kps", "onednn"):
            return None
        return self._all_chips.devices.get((chip.kernels.framework, "cpu"))

    def _peers(self, chip: Chip) -> list[Chip]:
        def kind(chip: Chip) -> tuple[object, ...]:
            apart = chip.device == "kps" or (chip.device == "cpu" and not chip.source)
            vocabulary = chip.translated and chip.kernels.framework
            return apart and chip.device, bool(chip.source), vocabulary

        return [other for other in self._chips if other is not chip and kind(other) == kind(chip)]

    def _earlier(self, chip: Chip) -> Chip | None:
        if not self._before:
            return None
        olds = self._before.choose([])
        if named := [old for old in self._before.chips if old.name == chip.name]:
            return named[0] if bool(named[0].source) == bool(chip.source) else None
        # One list against another is a comparison of the two, whatever they are called.
        mine, theirs = ([each for each in side if each.source] for side in (self._chips, olds))
        if not (mine or theirs):
            mine, theirs = list(self._chips), olds
        return theirs[0] if mine == [chip] and len(theirs) == 1 else None

    def is_composite(self, kernel: str) -> bool:
        return kernel in self._all_chips.composites

    def was_unread(self, kernel: str) -> bool:
        return kernel in self._unread

    def is_surely_absent(self, kernel: str, chip: Chip) -> bool:
        """Whether a tree with this chip's kernels has this one, but for other devices only."""
        if kernel.startswith("c_"):
            # A chip's collectives are often kept apart, with the old operators.
            return False
        if chip.device == "kps":
            # That list only prefers a KP kernel. Without one, Paddle runs the XPU's own.
            return False
        return not chip.kernels.trees.isdisjoint(self._trees.get(kernel, ()))


class _Comparison:
    """One chip against everything else."""

    def __init__(
        self,
        chip: Chip,
        cpu: Kernels | None,
        peers: Sequence[Chip],
        earlier: Chip | None,
        drift: Drift,
    ) -> None:
        self._chip, self._peers, self._earlier, self._drift = chip, peers, earlier, drift
        self._cpu = cpu.table if cpu else Table()
        self._claimed, self._registered = chip.claimed, chip.kernels.table
        self._is_torch = chip.kernels.framework == "torch" and not chip.source
        self._stems = set(map(keys.stem_of, self._claimed if self._is_torch else ()))

    def results(self, fail_on: Collection[str], quiet: bool) -> Iterator[Result]:
        chip = self._chip
        others = [other.claimed for other in (*self._peers, self._earlier) if other]
        tables = [self._claimed, self._registered, chip.shadowed, *others]
        tables += [Table({k: v for k, v in chip.kernels.fallbacks.items() if k != EVERY})]
        # A PyTorch device is asked for every operator that the CPU has.
        expected = [name for name in self._cpu if "::" not in name] if self._is_torch else []
        for kernel in sorted(set(expected).union(*tables)):
            if not self._is_at_issue(kernel, others):
                continue
            dtypes = set().union(*(table.dtypes(kernel) for table in (*tables, self._cpu)))
            dtypes.update(*(table.dtypes(_forward(kernel)) for table in tables[:2]))
            for dtype in sorted(dtypes, key=in_order):
                claims = self._claimed.claims(kernel, dtype)
                findings, having = {}, {}
                if claims:
                    findings = self._hold(kernel, dtype, claims, fail_on)
                elif not self._drift.was_unread(kernel):
                    for kind, text, elsewhere in self._lacks(kernel, dtype):
                        findings[kind], having[kind] = text, places(elsewhere)
                if findings and not (quiet and findings.keys() <= {"right", "unchecked"}):
                    yield conclude(
                        (kernel, chip.name, dtype),
                        findings,
                        fail_on,
                        places(claims) or next(iter(having.values())),
                        **({"having": having} if having else {}),
                        **self._details(kernel, claims),
                    )

    def _details(self, kernel: str, claims: Sequence[StatedClaim]) -> dict[str, object]:
        details: dict[str, object] = {"registered": self._registered.places(kernel)}
        if self._chip.source:
            details["listed"] = self._claimed.places(kernel)
        if claims and claims[0].name != kernel:
            details["written_as"] = claims[0].name
        return details

    def _is_at_issue(self, kernel: str, others: Sequence[Table]) -> bool:
        """A variant goes by its base's entry, and a kernel for every device needs none."""
        if kernel in self._claimed or any(kernel in table for table in others):
            return True
        variant = names.base_of(kernel) != kernel and names.base_of(kernel) in self._claimed
        return not variant and kernel not in self._chip.kernels.borrowed

    def _hold(
        self, kernel: str, dtype: str, claims: Sequence[StatedClaim], fail_on: Collection[str]
    ) -> dict[str, str]:
        """Judge what the chip claims."""
        chip, findings = self._chip, {}
        if chip.source and chip.kernels.ported:
            findings = self._hold_to_kernel(kernel, dtype, claims)
        elif witness := self._witness(kernel, dtype, fail_on):
            findings["right"] = witness
        else:
            findings["unchecked"] = "nothing that was given bears it out"
        if self._earlier and not self._earlier.claimed.claims(kernel, dtype):
            findings["added"] = f"added: claimed at {_at(claims)}, and not before"
        return findings

    def _witness(self, kernel: str, dtype: str, fail_on: Collection[str]) -> str | None:
        """Say what else has this very kernel and dtype."""
        chip = self._chip
        # One registration for every device is no witness for itself.
        own = bool(chip.source) or kernel not in chip.kernels.borrowed

        def counts(*kinds: str) -> bool:
            """Lists that agree bear nothing out, unless the run would fail if they did not."""
            return not chip.source or any(kind in fail_on for kind in kinds)

        agreeing = [peer.name for peer in self._peers if peer.claimed.claims(kernel, dtype)]
        if own and agreeing and counts("differs"):
            return f"as on {' and '.join(agreeing)}"
        earlier = self._earlier and self._earlier.claimed.claims(kernel, dtype)
        if earlier and counts("removed", "added"):
            return "as before"
        if own and not chip.source and self._cpu.claims(kernel, dtype):
            return "as on the CPU"
        twin = _forward(kernel) or kernel + names.GRAD
        if counts("gradient") and self._claimed.claims(twin, dtype):
            return "forward and gradient agree"
        return None

    def _hold_to_kernel(
        self, kernel: str, dtype: str, claims: Sequence[StatedClaim]
    ) -> dict[str, str]:
        chip, registered = self._chip, self._registered.claims(kernel, dtype)
        if all(_is_covered(claim, registered) for claim in claims):
            return {"right": "listed and registered"}
        written = f" as {claims[0].name}" * (claims[0].name != kernel)
        listed = f"listed{written} at {_at(claims)}"
        if possible := [r for r in registered if any(compatible(r.when, c.when) for c in claims)]:
            condition = describe(possible[0].when)
            return {
                "conditional": f"{listed}, but registered at {_at(possible)} only if {condition}"
            }
        if self._drift.was_unread(kernel):
            return {"unchecked": f"{listed}, and its registration could not be read"}
        if kernel in self._registered:
            where = ", ".join(self._registered.places(kernel))
            text = f"{listed}, but the kernel at {where} does not register {dtype}"
            variants = (kernel + ending for ending in names.VARIANTS)
            having = [each for each in variants if self._registered.claims(each, dtype)]
            return {"unregistered": f"{text}; only {having[0]} does" if having else text}
        if self._drift.is_surely_absent(kernel, chip):
            text = f"{listed}, but {kernel} is registered for other devices than {chip.device} only"
            return {"unregistered": text}
        return {"no-kernel": f"{listed}, but the sources have no {chip.device} kernel {kernel}"}

    def _lacks(self, kernel: str, dtype: str) -> Iterator[tuple[str, str, list[StatedClaim]]]:
        """What has this dtype though the chip does not: the kind, a sentence, and its claims."""
        chip, registered = self._chip, self._registered.claims(kernel, dtype)
        if found := chip.shadowed.claims(kernel, dtype):
            text = f"listed at {_at(found)}, where an earlier entry of the same name wins"
            yield "duplicate", text, found
        if self._earlier and (found := self._earlier.claimed.claims(kernel, dtype)):
            yield "removed", f"removed: was claimed at {_at(found)}", found
        if self._is_torch:
            if self._drift.is_composite(kernel) and kernel not in chip.kernels.fallbacks:
                return
            yield from self._unserved(kernel)
        if registered:
            text = f"registered at {_at(registered)}, but not listed for {chip.name}"
            yield "unlisted", text, registered
        present, forward = kernel in self._claimed or kernel in self._registered, _forward(kernel)
        found = self._claimed.claims(forward, dtype)
        found = found or ([] if registered else self._registered.claims(forward, dtype))
        if present and found:
            text = f"{forward} has {dtype} at {_at(found)}, but its gradient kernel does not"
            yield "gradient", text, found
        if present and not registered and (found := self._cpu.claims(kernel, dtype)):
            text = f"the CPU kernel at {_at(found)} has {dtype}, but {chip.name} does not"
            yield "cpu-only", text, found
        if having := [peer for peer in self._peers if peer.claimed.claims(kernel, dtype)]:
            found = [claim for peer in having for claim in peer.claimed.claims(kernel, dtype)]
            others = " and ".join(peer.name for peer in having)
            yield "differs", f"claimed for {others} at {_at(found)}, but not {chip.name}", found

    def _unserved(self, kernel: str) -> Iterator[tuple[str, str, list[StatedClaim]]]:
        """What becomes of an operator that has neither a kernel nor a composite in PyTorch."""
        chip, found = self._chip, self._cpu.claims(kernel, ANY)
        if found and "_backward" in kernel and keys.stem_of(kernel) in self._stems:
            yield "gradient", f"{chip.name} has the forward kernel, but not this one", found
        if (found or kernel in chip.kernels.fallbacks) and (by := chip.kernels.fallback(kernel)):
            yield "fallback", f"{chip.name} leaves it to the fallback at {_at(by)}", by
        elif found:
            yield "cpu-only", f"the CPU has a kernel at {_at(found)}, and {chip.name} none", found


def _forward(kernel: str) -> str:
    return kernel.removesuffix(names.GRAD) if kernel.endswith(names.GRAD) else ""


def _is_covered(claim: StatedClaim, registered: Sequence[StatedClaim]) -> bool:
    """Whether every build that lists the dtype registers it."""
    open_terms = [
        each.when - claim.when for each in registered if compatible(each.when, claim.when)
    ]

    def covers(rests: list[frozenset[tuple[str, bool]]], depth: int) -> bool:
        if not all(rests):
            return True
        if len(rests) < 2 or depth > 8:
            return False
        term = min(rests[0])
        return all(
            covers([rest - {side} for rest in rests if opposite(side) not in rest], depth + 1)
            for side in (term, opposite(term))
        )

    return covers(open_terms, 0)


def _at(claims: Sequence[StatedClaim]) -> str:
    return ", ".join(places(claims))
