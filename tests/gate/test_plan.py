"""What a gate decides before it starts anything."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from opvet.config import Config, Document
from opvet.errors import UsageError
from opvet.gate import base, cards
from opvet.run import settings as run_settings

RUN = '[run]\npaths = ["tests"]\n'
CHECK = '[check]\ntargets = ["abs"]\n'
COMPONENT = '[cover.components.gpu]\ninclude = ["gpu"]\n'


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "no stages"),
        (f"{RUN}[gate]\nstages = []", ":4: the gate has no stages"),
        ("[run]\njobs = 2", ":1: the run stage has no suites"),
        ("[cover]", "cover stage has no data"),
        ("[gaet]", ':1: unknown key "gaet".*"gate"'),
        ("[gate]\n\nstage = []", r':3: unknown key "stage" in \[gate\].*"stages"'),
        ('[gate]\nstages = ["run", "covre"]', ':2: unknown stage "covre".*"cover"'),
        ("[gate.profiles.pr]", r":1: .*\[profile.NAME\]"),
        ("[profiles.pr]", ':1: .*"profile"'),
        ("profile.pr = 1", ':1: "pr" must be a table'),
        (f"{RUN}[profile.pr]\nrun = 1", ':4: "run" must be a table'),
        (f"{RUN}[profile.pr]\ndevice = []", r':4: .*in \[profile.pr\].*"devices"'),
        (f"{RUN}[profile.pr.chek]", ':3: unknown key "chek".*"check"'),
        (f"{RUN}[profile.a]\n[profile.b]\nrun.timeuot = 1", r':5: .*\[profile.b.run\].*"timeout"'),
        (f"{RUN}timeout = 1\n[profile.b]\nrun.timeout = 0", ":5: profile.b.run.timeout"),
        (f"[profile.b.run]\ntimeout = 1\n{RUN}timeout = 0", ":5: run.timeout"),
        (f'{RUN}[profile.b]\ndevices = ["hpi:0"]', ':4: unknown kind of device "hpi"'),
        (f'{COMPONENT}[profile.b]\ncomponents = ["gpus"]', ':4: unknown component.*"gpu"'),
        (f"{COMPONENT}[cover.components.b]\ninclude = 1", ":4: cover.components.b.include"),
        (f'{RUN}[profile.b.tuning]\npass = ["back"]', ':4: unknown pass "back"'),
        (f'{RUN}exclude = ["("]', ":3: "),
        (f'[gate]\nstages = ["run"]\n{RUN}[support]\nclaim = []', ':6: .*"claims"'),
        (f"{RUN}rule = [\n  {{cards = 1}},\n  {{card = 1}},\n]", ':5: unknown key "card"'),
    ],
)
def test_a_mistake_anywhere_gets_its_line(repo, text, message):
    (repo.path / "opvet.toml").write_bytes(b"\xef\xbb\xbf" + text.replace("\n", "\r\n").encode())
    with pytest.raises(UsageError, match=f"(?s){message}"):
        repo.plan(base="HEAD" if "data" in message and repo.commit() else None)


DECOYS = [
    'a{} = ["run", "key"]',
    "# [run] key = 1 ]",
    'b{} = """\n[run]\nkey = "\\"""\n""""',
    "c{} = '''\nkey = [\n'''",
    "d{} = [\n  '[', # ]\n  {{key = 1}},\n]",
    'e{} = "\\\\"',
    "",
]


@given(st.lists(st.sampled_from(DECOYS)), st.lists(st.sampled_from(DECOYS)))
def test_the_line_of_a_key_is_found_among_lookalikes(before, inside):
    lines = ["[other.run]", "key = 1", *before, "[run]", *inside]
    head = "\n".join(line.format(number) for number, line in enumerate(lines))
    error = Document(f"{head}\n'key' = 2\nlast = 3", "f").error(["run", "key"], "here")
    assert error.message == f"f:{head.count(chr(10)) + 2}: here"


def test_a_profile_joins_tables_and_replaces_lists(repo, monkeypatch):
    text = """
        [tool.opvet.run]
        paths = ["a", "b"]
        retries = 2
        [tool.opvet.cover]
        [tool.opvet.profile.nightly]
        stages = ["tuning", "run"]
        run.paths = ["c"]
    """
    repo.commit({"pyproject.toml": text, "below/file": ""})
    assert [step.stage for step in repo.plan().steps] == ["run", "cover"]
    assert [step.stage for step in repo.plan(profile="nightly").steps] == ["run", "tuning"]
    monkeypatch.chdir("below")
    monkeypatch.setenv("OPVET_PROFILE", "nightly")
    settings = run_settings.Settings.load(Config.find())
    assert (settings.paths, settings.retries) == (["../c"], 2)
    with pytest.raises(UsageError, match='no profile "nighty"; did you mean "nightly"'):
        repo.plan(profile="nighty")


def test_the_nearest_choice_of_devices_wins(repo):
    text = f"""
        {RUN}{CHECK}devices = ["cpu"]
        backends = ["paddle"]
        [gate]
        devices = ["cuda"]
        [profile.rocm]
        devices = ["hygon:2,3"]
        run.devices = ["hip:0"]
    """
    repo.commit({"opvet.toml": text})

    def chosen(**options):
        plan = repo.plan(**options)
        return [list(cards.chosen(stage, plan.terms, plan.options)) for stage in ("check", "run")]

    assert chosen() == [[], ["cuda"]]
    assert chosen(profile="rocm") == [["hygon:2,3"], []]
    assert chosen(profile="rocm", devices=("cpu",)) == [["cpu"], ["cpu"]]
    terms = repo.plan().terms
    assert cards.framework_names("check", terms, ["hygon:2,3"]) == ["gpu"]
    assert cards.masks(terms, ["hygon:2,3"])["HIP_VISIBLE_DEVICES"] == "2,3"


def held_to_earlier(plan):
    return [step.stage for step in plan.steps if step.also or step.terms.revision]


@pytest.mark.parametrize(
    ("text", "stages"),
    [
        (f"# a comment\n{CHECK}{RUN}jobs = 2", []),
        (RUN + CHECK.replace('"abs"', '"exp", "abs"') + "[tuning]", []),
        (RUN + CHECK.replace("abs", "exp"), ["check"]),
        (f'{RUN}{CHECK}dtypes = ["float64"]', ["check"]),
        (f'{CHECK}{RUN}quarantine = "all.toml"\ntimeout = 900\nfail-on = ["leak"]', []),
        (f'{CHECK}{RUN}exclude = ["slow"]', ["run"]),
        (f"{CHECK}{RUN}rule = [{{cards = 2}}]", []),
        (f'{CHECK}{RUN}rule = [{{vendor = "cuda"}}]', ["run"]),
        (CHECK + RUN.replace("tests", "tests/few"), ["run"]),
        (RUN, ["check"]),
        (f'{RUN}{CHECK}[gate]\nstages = ["check"]', ["run"]),
        (f'{RUN}{CHECK}[gate]\nenv.DATA = "data"', []),
        (f'{RUN}{CHECK}[gate]\ndevices = ["cpu"]', ["check", "run"]),
    ],
)
def test_earlier_settings_apply_unless_the_new_are_plainly_as_strict(repo, text, stages):
    repo.start({"opvet.toml": RUN + CHECK})
    repo.write({"opvet.toml": text})
    assert held_to_earlier(repo.plan()) == stages


def test_earlier_choices_run_in_the_new_way_and_a_rename_hides_none(repo):
    old = """
        [run]
        paths = ["a", "b", "build"]
        exclude = ["x", "y"]
        rule = [{match = "old", skip = "why"}]
        [profile.pr]
        run.timeout = 1
    """
    new = """
        [run]
        paths = ["renamed"]
        exclude = ["x", "z"]
        rule = [{match = "old", skip = "reworded"}, {match = "more", skip = "no", cards = 2}]
        [profile.pr]
        run.timeout = 9
        env.DATA = "data"
    """
    repo.start({"opvet.toml": old, "a/test_a.py": "", "b/test_b.py": ""})
    repo.git("mv", "a", "renamed")
    repo.write({"opvet.toml": new})
    plan = repo.plan(profile="pr")
    held = plan.step("run").also
    assert held.config.table("run") == {
        "paths": ["renamed", "b", "build"],
        "exclude": ["x"],
        "rule": [{"match": "old", "skip": "reworded"}, {"match": "more", "cards": 2}],
        "timeout": 9,
    }
    assert held.settings.env == {"DATA": "data"}
    assert plan.notes[1].endswith("review: gate.env, run.timeout")
    assert "by run.paths, run.exclude, run.rule, so" in plan.notes[2]


def test_a_stage_can_go_with_its_files_but_not_with_some(repo):
    check = '[check]\ntargets = ["a.py", "b.py"]'
    repo.start({"opvet.toml": RUN + check, "a.py": "", "b.py": ""})
    repo.git("rm", "a.py")
    repo.write({"opvet.toml": RUN})
    assert repo.plan().step("check").terms.config.table("check") == {"targets": ["b.py"]}
    repo.git("rm", "b.py")
    assert repo.plan().step("check") is None
    assert "drops check" in repo.plan().notes[-1]


def test_an_edited_baseline_is_named(repo):
    repo.start({"opvet.toml": f'{RUN}quarantine = "known.toml"', "known.toml": "schema = 1"})
    assert "review" not in repo.plan().notes[-1]
    repo.write({"known.toml": 'schema = 1\n[[known]]\nid = "*"'})
    assert repo.plan().notes[-1].endswith("review: known.toml")


def test_a_new_file_does_not_hide_the_earlier_one(repo):
    repo.start({"pyproject.toml": CHECK.replace("[check]", "[tool.opvet.check]")})
    repo.commit({"opvet.toml": RUN})
    assert held_to_earlier(repo.plan()) == ["check"]


def test_what_main_gained_meanwhile_is_not_the_changes_doing(repo):
    repo.start({"opvet.toml": RUN})
    repo.git("switch", "-q", "main")
    repo.commit({"opvet.toml": RUN + CHECK})
    repo.git("switch", "-q", "change")
    assert [step.stage for step in repo.plan().steps] == ["run"]


def test_broken_settings_can_be_mended(repo):
    repo.start({"opvet.toml": f"{RUN}typo = 1"})
    repo.write({"opvet.toml": RUN})
    assert "not valid" in repo.plan().notes[-1]


def test_components_are_chosen_by_the_base(repo):
    repo.start({"opvet.toml": f"{RUN}{COMPONENT}[profile.pr]"})
    more = '[cover.components.new]\ninclude = ["x"]\n[profile.new]\ncomponents = ["new"]\n'
    repo.write({"opvet.toml": f'{RUN}{COMPONENT}{more}[profile.pr]\ncomponents = ["gpu"]'})
    assert repo.plan(profile="pr").components == []
    plan = repo.plan(profile="new")
    assert (plan.components, plan.cover_profile) == ([], "")


def test_base_comes_from_ci(repo, tmp_path):
    def from_github(kind, **event):
        (tmp_path / "event.json").write_text(json.dumps(event))
        return found(GITHUB_EVENT_NAME=kind, GITHUB_EVENT_PATH=str(tmp_path / "event.json"))

    def found(**environ):
        return base.find(repo.path, environ)[0]

    repo.start({})
    assert found(GITHUB_BASE_REF="release/2") == "origin/release/2"
    assert found(GITHUB_BASE_REF="") == "main"
    assert found(CI_MERGE_REQUEST_DIFF_BASE_SHA="abc") == "abc"
    pushed = {"CI_DEFAULT_BRANCH": "main", "CI_COMMIT_BEFORE_SHA": "abc"}
    assert found(CI_COMMIT_BRANCH="main", **pushed) == "abc"
    assert found(CI_COMMIT_BRANCH="change", **pushed) == "main"
    assert from_github("merge_group", merge_group={"base_sha": "abc"}) == "abc"
    push = {"repository": {"default_branch": "main"}, "before": "abc"}
    assert from_github("push", ref="refs/heads/main", **push) == "abc"
    assert from_github("push", ref="refs/heads/change", **push) == "main"


def test_base_in_clones(repo, tmp_path, monkeypatch):
    repo.git("switch", "-q", "-c", "trunk")
    repo.start({"opvet.toml": f"{RUN}[cover]"})
    repo.commit()
    with pytest.raises(UsageError, match="give --base"):
        repo.plan()
    assert repo.plan(stages=("run",)).base is None
    repo.git("branch", "-q", "--set-upstream-to", "trunk")
    assert repo.plan().base == "trunk"

    repo.git("switch", "-q", "trunk")
    repo.git("clone", "-q", "-b", "change", ".", str(tmp_path / "whole"))
    monkeypatch.chdir(tmp_path / "whole")
    assert repo.plan().base == "origin/trunk"

    shallow = ["--depth=1", "--no-single-branch", "-b", "change", repo.path.as_uri()]
    repo.git("clone", "-q", *shallow, str(tmp_path / "shallow"))
    monkeypatch.chdir(tmp_path / "shallow")
    with pytest.raises(UsageError, match="fetch-depth: 0"):
        repo.plan()
