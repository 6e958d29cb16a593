"""The text of a first opvet.toml. What was not found is there as a comment."""

from collections.abc import Sequence

import tomli_w

from opvet.gate import cmake
from opvet.gate.survey import Survey


def stages(found: Survey) -> list[str]:
    tests = found.cmake or found.python_tests
    present = {
        "support": found.comparable or found.backends,
        "check": found.checks,
        "run": tests,
        "cover": tests and found.in_git,
        "tuning": found.layers and found.databases,
    }
    return [stage for stage, evidence in present.items() if evidence]


def text(found: Survey) -> str:
    live = stages(found)
    suites = [*[found.build] * bool(found.cmake), *found.python_tests]
    exclude = [_setting("exclude", found.never_tested)] if found.never_tested else []
    support = [_setting("claims", found.claims or ["claims.toml"])]
    if not found.comparable:
        support.append(_setting("backends", found.backends or ["torch"]))
        support.append(_setting("devices", found.devices or ["cpu"]))
    nightly = [stage for stage in live if stage != "cover"]
    tables = [
        "# Each of the tables support, check, run, cover and tuning is a stage of `opvet gate`.\n",
        _table(
            "gate",
            "Shell commands that run before the stages.",
            [_build(found)],
            bool(found.cmake),
        ),
        _table(
            "support",
            "Does each chip support what it claims?",
            support,
            "support" in live,
        ),
        _table(
            "check",
            "Are the kernels right? Name files that declare an opvet.Check, or operators.",
            [_setting("targets", found.checks or ["checks.py"])],
            "check" in live,
        ),
        _table(
            "run", "Do the suites pass?", [_setting("paths", suites or ["tests"])], "run" in live
        ),
        _table(
            "cover",
            "Do those suites run the changed lines? This needs git.",
            ["threshold = 90", *exclude],
            "cover" in live,
        ),
        _table(
            "tuning",
            "Has MIOpen tuned these convolutions?",
            [
                _setting("problems", found.layers or ["layers.txt"]),
                _setting("db", found.databases or ["/opt/rocm/share/miopen/db"]),
                _setting("arch", found.gpus or ["gfx942_304"]),
            ],
            "tuning" in live,
        ),
        _table("profile.pr", "opvet gate --profile pr: every stage above.", [], bool(live)),
        _table(
            "profile.nightly",
            "On the target branch itself there is no change to cover.",
            [_setting("stages", nightly or ["check", "run"])],
            bool(nightly),
        ),
        _table(
            "profile.rocm",
            "A profile can choose devices and components, and override any setting.",
            ['devices = ["hip"]', "run.timeout = 1200"],
            False,
        ),
    ]
    return "\n".join(tables)


def _table(name: str, comment: str, settings: Sequence[str], live: bool) -> str:
    lines = "\n".join([f"[{name}]", *settings]).split("\n")
    return "".join([f"# {comment}\n", *(f"{'' if live else '# '}{line}\n" for line in lines)])


def _build(found: Survey) -> str:
    pieces = cmake.configure(found.cmake, found.build, found.traits)
    # In TOML a backslash joins the lines of such a string.
    configure = " \\\n        ".join(_quoted(piece)[1:-1] for piece in pieces)
    build = _quoted(f'cmake --build {found.build} --parallel "$(nproc)"')
    return f'build = [\n    """{configure}""",\n    {build},\n]'


def _quoted(value: str) -> str:
    return tomli_w.dumps({"": value}).partition("= ")[2].strip()


def _setting(key: str, values: list[str]) -> str:
    items = list(map(_quoted, values))
    if len(line := f"{key} = [{', '.join(items)}]") <= 100:
        return line
    return "\n".join([f"{key} = [", *(f"    {item}," for item in items), "]"])
