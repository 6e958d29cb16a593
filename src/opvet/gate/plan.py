"""What a gate will do: its base, and each stage with the settings that it is held to."""

import os
from collections.abc import Collection
from dataclasses import dataclass, field
from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace

from opvet import git
from opvet.config import Config
from opvet.cover import approval
from opvet.cover import settings as cover
from opvet.devices import discovery
from opvet.errors import UsageError
from opvet.gate import base, earlier
from opvet.gate import settings as gate_settings
from opvet.gate.settings import STAGES, Settings
from opvet.run import settings as run_settings


class GateOptions(Struct, kw_only=True):
    """The command's options. Paths are absolute."""

    config: Path | None = None
    profile: str | None = None
    base: str | None = None
    stages: tuple[str, ...] = ()
    devices: tuple[str, ...] = ()
    cluster: str | None = None
    coverage: tuple[Path, ...] = ()
    approved_by: tuple[str, ...] = ()
    reviews: Path | None = None
    commit: str = "HEAD"


@dataclass(frozen=True)
class GateConfig:
    """One version of the configuration file, under the chosen profile."""

    config: Config
    settings: Settings
    revision: str = ""
    """Where it comes from, if not from the working tree."""


@dataclass
class StagePlan:
    stage: str
    terms: GateConfig
    also: GateConfig | None = None
    """The base's settings, which the change loosens and so must pass with too."""


@dataclass
class GatePlan:
    options: GateOptions
    terms: GateConfig
    root: Path | None
    base: str | None = None
    steps: list[StagePlan] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    cover_profile: str = ""
    """The profile, if the revision from which cover reads its settings has it."""
    components: list[str] = field(default_factory=list)
    changed_operators: bool = False

    @property
    def folder(self) -> Path:
        """Where stages run, so that ids do not depend on where the gate was started."""
        return self.terms.config.path.parent if self.owns_config else Path.cwd()

    @property
    def owns_config(self) -> bool:
        """Whether the file belongs to the repository, where a change can edit it."""
        return not self.root or self.terms.config.path.is_relative_to(self.root)

    def step(self, stage: str) -> StagePlan | None:
        return next((step for step in self.steps if step.stage == stage), None)


def make(options: GateOptions) -> GatePlan:
    """Find every usage error that can be found without starting anything."""
    config = Config.find(options.config, profile=options.profile)
    gate_settings.validate(config)
    discovery.check_choices(config, options.devices)
    terms = GateConfig(config, Settings.load(config))
    inside = git.find_top_level(Path.cwd()) or "GIT_DIR" in os.environ
    plan = GatePlan(options, terms, git.top_level(Path.cwd()) if inside else None)
    stages = options.stages or terms.settings.stages
    if not stages:
        raise _no_stages(config)
    plan.steps = [StagePlan(stage, terms) for stage in STAGES if stage in stages]
    plan.cover_profile, plan.components = config.profile, terms.settings.components
    _choose_base(plan)
    # A change cannot turn this on for itself: the base's settings must have it too.
    plan.changed_operators = terms.settings.changed_operators and not plan.owns_config
    if plan.root and plan.base and plan.owns_config:
        _hold_to_earlier_terms(plan, plan.root, plan.base)
        if plan.step("cover"):
            _follow_cover(plan, plan.root, plan.base)
    for step in plan.steps:
        _require_input(plan, step)
    return plan


def _no_stages(config: Config) -> UsageError:
    if not config.path.exists():
        return UsageError("found no opvet.toml here or above", "write one with: opvet init")
    return config.error(
        ["gate", "stages"],
        "the gate has no stages, so it would judge nothing",
        f"add a table for one of {', '.join(STAGES)}, or list them in stages",
    )


def _choose_base(plan: GatePlan) -> None:
    plan.base = plan.options.base
    if plan.base is None and plan.root and (found := base.find(plan.root)):
        plan.base = found[0]
        plan.notes.append(f"the base is {found[0]}, from {found[1]}")
    if plan.base is None and not plan.step("cover"):
        plan.notes.append("there is no base, so no test counts as new")
    elif not plan.root:
        raise UsageError(
            f"{Path.cwd()}: not a git repository, which {'--base' if plan.base else 'cover'} needs"
        )
    elif plan.base is None:
        raise UsageError("cannot tell which branch this change targets", "give --base origin/main")
    else:
        git.merge_base(plan.root, plan.base)


def _hold_to_earlier_terms(plan: GatePlan, root: Path, revision: str) -> None:
    """Keep a change from passing only because it loosened its own gate."""
    config, options = plan.terms.config, plan.options
    try:
        fork = git.merge_base(root, revision)
        old = earlier.config_at(root, fork, revision, options.config, Path.cwd())
        if old is None:
            return
        if config.profile and config.profile not in old.profiles:
            plan.notes.append(f'the profile "{config.profile}" is new since {revision}')
            return
        old = old.under(config.profile)
        gate_settings.validate(old)
    except UsageError as error:
        plan.notes.append(f"the earlier settings are not valid, so not applied: {error.message}")
        return
    settings = Settings.load(old)
    plan.changed_operators = settings.changed_operators and plan.terms.settings.changed_operators
    comparison = earlier.ConfigChange(config, old, root, fork)
    now = {step.stage: step for step in plan.steps}
    if trusted := list(dict.fromkeys(comparison.unguarded(list(now)))):
        plan.notes.append(f"taken as the change has it, so review: {', '.join(trusted)}")
    at_risk: dict[str, list[str]] = {}
    for stage in (stage for stage in settings.stages or () if stage in (options.stages or STAGES)):
        if stage in now:
            if keys := comparison.loosened(stage):
                at_risk[stage] = keys
        elif comparison.has_no_input_left(stage):
            plan.notes.append(f"the change drops {stage}, and deletes all that it judged")
        else:
            at_risk[stage] = [f"dropping {stage}"]
    if not at_risk:
        return
    causes = dict.fromkeys(cause for causes in at_risk.values() for cause in causes)
    change = f"the change may judge less, by {', '.join(causes)}"
    owners = old.table("cover").get("owners", []) if settings.owners is None else settings.owners
    approvers = _approvers(plan, root)
    if by := [owner for owner in owners if approval.same_person(owner) in approvers]:
        plan.notes.append(f"{change}, which {', '.join(by)} approved")
        return
    unless = f", unless {' or '.join(owners)} approves" if owners else ""
    plan.notes.append(f"{change}, so it must also pass with the settings of {revision}{unless}")
    settings = replace(settings, env=plan.terms.settings.env, timeout=plan.terms.settings.timeout)
    for stage in at_risk:
        held = GateConfig(comparison.held(stage), settings, revision)
        now[stage] = StagePlan(stage, plan.terms, held) if stage in now else StagePlan(stage, held)
    plan.steps = [now[stage] for stage in STAGES if stage in now]


def _approvers(plan: GatePlan, root: Path) -> Collection[str]:
    options = plan.options
    names = {name for names in options.approved_by for name in names.split(",")}
    if options.reviews:
        names |= approval.approvers(options.reviews, options.commit, root, plan.notes)
    return set(map(approval.same_person, names))


def _follow_cover(plan: GatePlan, root: Path, revision: str) -> None:
    """Take the choice of components from the base too, as cover takes the components."""
    profile = plan.cover_profile
    tip = git.commit(root, revision)
    config = earlier.config_at(root, tip, revision, plan.options.config, plan.folder)
    if config and (not profile or profile in config.profiles):
        config = config.under(profile)
        plan.components = config.section("gate", Settings).components
    else:
        plan.cover_profile = ""
    names = {component.name for component in cover.Settings(config).components}
    if not names.issuperset(plan.components):
        plan.notes.append(f"{revision} lacks a chosen component, so all of them are judged")
        plan.components = []


def _require_input(plan: GatePlan, step: StagePlan) -> None:
    config, settings = step.terms.config, step.terms.settings
    if step.stage == "run" and not run_settings.Settings.load(config).paths:
        raise config.error(["run"], "the run stage has no suites", "set paths in [run]")
    if step.stage == "cover" and not (
        plan.step("run") or settings.coverage or plan.options.coverage
    ):
        raise config.error(
            ["gate", "stages"],
            "the cover stage has no data",
            "add the run stage, set coverage in [gate], or give --coverage DATA",
        )
