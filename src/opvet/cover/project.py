"""The repository, the change under review, and the settings from before that change."""

import os
from collections.abc import Mapping
from decimal import Decimal
from pathlib import Path

from msgspec import Struct

from opvet import files, git
from opvet.config import NAMES, Config
from opvet.cover.paths import Repository
from opvet.cover.settings import Settings
from opvet.cover.source.file import Source
from opvet.errors import UsageError
from opvet.git import diff
from opvet.git.diff import Change


class Options(Struct, kw_only=True):
    """What every cover command can be told."""

    data: list[Path]
    root: Path | None = None
    maps: Mapping[str, str] = {}
    gcov: str | None = None
    config: Path | None = None
    base: str | None = None
    diff: Path | None = None
    minimum: Decimal | None = None


class Project:
    """What every cover command starts from: the repository, its changed files and the settings."""

    def __init__(self, options: Options, *, search: bool = True) -> None:
        self.options = options
        self.notes: list[str] = []
        self.changes: dict[str, Change] = {}
        self.tip: str | None = None
        """The commit that `base` names."""
        root = options.root
        if options.base is not None:
            root = root or Path.cwd()
            if not git.find_top_level(root) and "GIT_DIR" not in os.environ:
                raise UsageError(
                    f"{root}: not a git repository, which --base needs",
                    "give the repository with --root, or use --diff",
                )
            root = git.top_level(root)
            self.tip = git.commit(root, options.base)
            patch = git.diff_since(root, git.merge_base(root, options.base))
            self.changes = {one.path: one for one in diff.parse(patch, "git diff")}
        elif options.diff:
            patch = files.read_bytes(options.diff)
            self.changes = {one.path: one for one in diff.parse(patch, str(options.diff))}
        present = [path for path, change in self.changes.items() if not change.deleted]
        self.repository = Repository(root, present, search=search)
        self.root = self.repository.root
        self.settings = Settings(*self._find_config(), options.minimum)
        self.repository.map_folders({**self.settings.maps, **options.maps})

    def source(self, change: Change) -> Source:
        """Read a changed file or, where it is not on this machine, what the diff shows of it."""
        inside = not change.path.startswith(("/", "../"))
        source = Source.read(self.root / change.path) if inside else None
        if source is None:
            numbers = range(1, max(change.shown, default=0) + 1)
            text = b"\n".join(change.shown.get(number, b"") for number in numbers)
            return Source(text, whole=change.old_path is None and not change.opaque)
        # git's own diff is of the working tree.
        for number, line in () if self.tip else change.shown.items():
            if line != (now := source.line(number)) and Source(line).text.split() != now.split():
                raise UsageError(
                    f"{change.path}:{number}: stale diff: it differs from {self.options.diff}",
                    "check out the commit that the diff leads to, or use --base",
                )
        return source

    def _find_config(self) -> tuple[Config | None, str]:
        """Find the settings, and the folder of the repository that they are in."""
        if given := self.options.config:
            # A link in the repository is the author's to change, so it is not followed.
            place = Path(os.path.abspath(given))
            place = place if place.is_relative_to(self.root) else place.resolve()
            if not place.is_relative_to(self.root):
                return Config.find(given), ""
            candidates = [place.relative_to(self.root)]
        else:
            start = (self.options.root or Path.cwd()).resolve()
            here = start.relative_to(self.root) if start.is_relative_to(self.root) else Path()
            candidates = [folder / name for folder in (here, *here.parents) for name in NAMES]
        for name in candidates:
            config = self._config_before(str(name))
            if not config and given and str(name) not in self.changes:
                config = Config.find(given)
            if str(name) in self.changes and name.name != "pyproject.toml":
                self.notes.append(f"{name} is part of the change, so its old settings apply")
            if config and config.applies:
                return config, "/".join(name.parent.parts)
        return None, ""

    def _config_before(self, name: str) -> Config | None:
        """Read a configuration file as the change's author could not have written it."""
        label = name
        if self.tip:
            content, label = git.read_file(self.root, self.tip, name), f"{self.options.base}:{name}"
        elif change := next((c for c in self.changes.values() if c.old_path == name), None):
            after = Source(b"") if change.deleted else self.source(change)
            if change.opaque or not after.whole or (change.deleted and not change.removed):
                if name.endswith("pyproject.toml") and not self.repository.holds(name):
                    return None
                raise UsageError(f"{name}: the diff does not show its old settings", "use --base")
            content = change.undo(after.text)
        else:
            source = None if name in self.changes else Source.read(self.root / name)
            content = source.text if source else None
        if content is None:
            return None
        return Config(files.decode(content, label), self.root / name, label)
