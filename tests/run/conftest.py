import shutil
import subprocess
import textwrap

import pytest


@pytest.fixture
def write(tmp_path):
    def write(name, text):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(textwrap.dedent(text).lstrip("\n"))
        return path

    return write


@pytest.fixture
def run(cli):
    """Call `opvet run`, on the CPU unless told otherwise, with none of this suite's plugins."""

    def run(*arguments, devices="cpu", env=None, **options):
        env = {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1", "VIRTUAL_ENV": "", **(env or {})}
        outcome = cli("run", *arguments, "--devices", devices, report=True, env=env, **options)
        assert "Traceback" not in outcome.stderr, outcome.stderr
        return outcome

    return run


@pytest.fixture
def ctests(write):
    """Write a build folder. Each test is a shell command, or that and its properties."""
    if not shutil.which("ctest"):
        pytest.skip("ctest is not installed")

    def ctests(extra="", /, **tests):
        lines = []
        for name, test in tests.items():
            command, properties = (test, "") if isinstance(test, str) else test
            lines.append(f"add_test({name} /bin/sh -c [==[{command}]==])")
            lines += [f"set_tests_properties({name} PROPERTIES {properties})"] * bool(properties)
        return write("build/CTestTestfile.cmake", "\n".join([*lines, extra, ""])).parent

    return ctests


@pytest.fixture
def git(tmp_path):
    def git(*arguments):
        identity = ["-c", "user.name=t", "-c", "user.email=t@example.invalid"]
        subprocess.run(
            ["git", *identity, *arguments], cwd=tmp_path, check=True, capture_output=True
        )

    return git


@pytest.fixture
def commit_all(git):
    return lambda: (git("init"), git("add", "."), git("commit", "-m", "base"))
