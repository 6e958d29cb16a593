"""Choosing the files that MIOpen would read for a GPU."""

from collections.abc import Sequence

from opvet.errors import UsageError, suggest
from opvet.tuning.names import Arch, File, Kind, version_of
from opvet.tuning.release import FALLBACK_MENDED, TEXT_PERF_DB, Release


class Selection:
    """The four files in use for one GPU, any of which may be absent, and notes on the choice."""

    def __init__(
        self, arch: Arch, release: Release, system: Sequence[File], users: Sequence[File]
    ) -> None:
        self.arch, self._release = arch, release
        self._remarks: list[str] = []
        system = [file for file in system if not file.kind.is_users]
        users = [file for file in users if file.kind.is_users and file.arch.same_gpu(arch)]
        finds = [file for file in system if file.kind is Kind.FIND]
        self.system_find = self._system("find-db", finds)
        self.system_perf = self._system("perf-db", self._readable_perf_dbs(system))
        self.user_find, self.user_perf = self._users(users)
        if not release.rocm and not any(self.chosen().values()):
            known = suggest(arch.name, {file.arch.name for file in system})
            raise UsageError(
                f"no database for {arch.name}; {known}",
                "if MIOpen ships none for this GPU, go on by giving its release with --rocm",
            )
        self.orphans = [file for file in users if file not in (self.user_find, self.user_perf)]
        self._remark_on_unread(system)

    def chosen(self) -> dict[str, File | None]:
        return {
            "system find-db": self.system_find,
            "system perf-db": self.system_perf,
            "user find-db": self.user_find,
            "user perf-db": self.user_perf,
        }

    def notes(self) -> list[str]:
        lines = (
            f"{role:14}  {file.path if file else 'none'}" for role, file in self.chosen().items()
        )
        head = "\n".join([f"{self.arch.name}: {self._release} would read", *lines])
        return [head, *(f"{self.arch.name}: {remark}" for remark in self._remarks)]

    def _readable_perf_dbs(self, files: list[File]) -> list[File]:
        """List the files of the forms that this release reads, the likeliest form first."""
        text, binary, legacy = (
            [file for file in files if file.kind is kind]
            for kind in (Kind.TEXT, Kind.SQLITE, Kind.LEGACY)
        )
        if self._release.rocm >= TEXT_PERF_DB:
            # A .db.bz2 is from MIOpen's source tree, and the build converts it to text.
            return text + [file for file in binary if file.path.suffix == ".bz2"]
        return binary + legacy if self._release.rocm else text + binary + legacy

    def _system(self, role: str, files: list[File]) -> File | None:
        arch, rocm = self.arch, self._release.rocm
        near = [file for file in files if file.arch.device == arch.device]
        exact = [f for f in near if f.arch.same_gpu(arch) and f.backend in ("HIP", "")]
        if exact or not near:
            return next(iter(exact), None)
        # The mended search sends the smallest gfx942 parts to the largest one's files.
        small = rocm >= FALLBACK_MENDED and arch.device == "gfx942" and arch.units <= 80
        units = 304 if small else arch.units
        nearest = min(near, key=lambda file: (abs(file.arch.units - units), file.backend != "HIP"))
        if not rocm:
            raise UsageError(
                f"{arch.name} has no system {role}, and only some releases of MIOpen"
                f" would read {nearest.path.name} in its place",
                "give the release with --rocm",
            )
        if TEXT_PERF_DB <= rocm < FALLBACK_MENDED:
            self._remarks.append(
                f"no system {role} of its own, and {self._release} does not fall back"
                f" on {nearest.path.name}"
            )
            return None
        unsure = ", going by MIOpen's source of June 2026" if rocm >= FALLBACK_MENDED else ""
        self._remarks.append(f"no system {role} of its own, so the nearest is read{unsure}")
        return nearest

    def _users(self, files: list[File]) -> tuple[File | None, File | None]:
        release = self._release
        builds = [f for f in files if f.backend == "HIP" and release.may_have_written(f.build)]
        newest = max(
            builds, key=lambda f: (version_of(f.build), f.path.stat().st_mtime), default=None
        )
        if newest and (not release.build or len({file.build for file in builds}) > 1):
            self._remarks.append(
                f"MIOpen's build is taken to be {newest.build}, from the newest user file that"
                " fits; any other build ignores that file, so name yours with --miopen"
            )
        own = {file.kind: file for file in builds[::-1] if newest and file.build == newest.build}
        if release.rocm:
            text = release.rocm >= TEXT_PERF_DB
        else:
            system_form = self.system_perf.kind if self.system_perf else None
            text = Kind.USER_TEXT in own or system_form is Kind.TEXT
        binary = next((file for file in files if file.kind is Kind.USER_SQLITE), None)
        return own.get(Kind.USER_FIND), own.get(Kind.USER_TEXT) if text else binary

    def _remark_on_unread(self, system: list[File]) -> None:
        if not self.system_perf:
            self._remarks += [
                f"{self._release} does not read a perf-db in the form of {file.path.name}"
                for file in system
                if file.arch.same_gpu(self.arch) and file.kind is not Kind.FIND
            ]
        self._remarks += [
            f"orphaned: {file.path} is from another build of MIOpen and is not read;"
            " `opvet tuning merge` can carry its records over"
            for file in self.orphans
        ]
