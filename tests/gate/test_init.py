import re
import tomllib

import pytest
from click.testing import CliRunner

from opvet.cli import main
from opvet.config import Config
from opvet.gate import settings


def init(*words):
    return CliRunner().invoke(main, ["init", *words])


@pytest.mark.parametrize(
    "files", [{"opvet.toml": "mine"}, {"pyproject.toml": "[tool.opvet.run]\njobs = 1"}]
)
def test_never_overwrites_or_hides(repo, files):
    repo.write(files)
    assert init().exit_code == 2
    assert {path.name: path.read_text() for path in repo.path.glob("*.toml")} == files
    assert "[run]" in init("--print").stdout


def test_with_nothing_found_every_comment_is_a_valid_setting(repo):
    assert "no stage" in init().stdout
    text = (repo.path / "opvet.toml").read_text()
    assert tomllib.loads(text) == {}
    live = re.sub(r"(?m)^# (?=\[|\]|    |[\w.]+ = )", "", text)
    config = Config(live, repo.path / "opvet.toml")
    settings.validate(config)
    assert settings.load(config).stages == list(settings.STAGES)


def test_leaves_out_what_is_not_the_projects_own(repo):
    names = [
        *('it"s/tests/unit/test_a.py', 'it"s/tests/test_b.py', "lib/ops/add_test.py"),
        *("ignored/test_c.py", "env/test_d.py", "env/pyvenv.cfg", "third_party/x/test_e.py"),
        *("build/CMakeCache.txt", "build/test_f.py", "setup.py"),
    ]
    repo.write(dict.fromkeys(names, ""))
    repo.write({".gitignore": "ignored", "CMakeLists.txt": "INCLUDE( CTest )", "x.toml": "ops = ["})
    repo.write({"chip.toml": 'backend = "numpy"\nops.abs = ["float32"]'})
    written = tomllib.loads(init("--print").stdout)
    assert written["run"]["paths"] == ["build/coverage", 'it"s/tests', "lib"]
    assert written["cover"]["exclude"] == ["setup.py", "third_party"]
    assert written["support"] == {
        "claims": ["chip.toml"],
        "backends": ["numpy"],
        "devices": ["cpu"],
    }


def test_no_stage_that_could_not_judge(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "test_a.py").touch()
    (tmp_path / "chip.toml").write_text('ops.abs = ["float32"]')
    (tmp_path / "layers.txt").write_text("MIOpenDriver conv -n 1")
    assert "with the stages run\n" in init().stdout


@pytest.mark.parametrize(
    ("files", "paths"),
    [
        # A list of files would leave out the next test to be added.
        ({"test_a.py": "", "more/test_b.py": ""}, ["."]),
        ({"test_a.py": "", "vendor/test_b.py": ""}, ["test_a.py"]),
        ({"pytest.ini": "[pytest]\npython_files = check_*.py", "qa/check_a.py": ""}, ["."]),
        ({"tox.ini": "[pytest]\ntestpaths = qa", "qa/test_a.py": "", "demo/test_b.py": ""}, ["."]),
        ({"cpp/CMakeLists.txt": "enable_testing()"}, ["build"]),
        ({"CMakeLists.txt": "", "tests/CMakeLists.txt": "enable_testing()"}, None),
    ],
)
def test_finds_the_suites_that_the_projects_own_tools_would(repo, files, paths):
    repo.write(files)
    written = tomllib.loads(init("--print").stdout)
    assert written.get("run", {}).get("paths") == paths
    if paths == ["build"]:
        assert written["gate"]["build"][0].startswith("cmake -S cpp -B build")
