"""A map that is used with other packages, options or variables than it was made with."""

import pytest

LIB = """
    import os
    def fast(): return 1
    def pick(): return fast() if os.environ.get("USE_FAST") else 1
    """


@pytest.fixture
def chosen(write, run, commit_all, tmp_path):
    """Map two tests, and break a function that neither ran. The result runs the change."""
    write(".gitignore", "*-packages\n__pycache__\nmap\n*.json\n")
    write("site-packages/kernels-1.0.dist-info/METADATA", "")
    write("test_a.py", "import lib\ndef test_pick(): assert lib.pick() == 1\n")
    write("test_b.py", "def test_other(): pass\n")
    write("lib.py", LIB)
    commit_all()
    search = {"PYTHONPATH": str(tmp_path / "site-packages")}
    assert run(".", "--write-map=map", env=search | {"JOB": "1"}).code == 0
    write("lib.py", LIB.replace("fast(): return 1", "fast(): return 1 + 1"))
    return lambda **env: run(".", "--base=HEAD", "--map=map", env=search | env)


def test_a_variable_chooses_the_users_of_the_files_that_name_it(chosen):
    assert chosen(JOB="2").code == 5
    assert chosen(USE_FAST="1").statuses == {"test_a.py::test_pick": "fail"}


def test_another_version_of_a_package_chooses_everything(chosen, tmp_path):
    (old := tmp_path / "site-packages/kernels-1.0.dist-info").rename(str(old).replace("1.0", "1.1"))
    outcome = chosen()
    assert len(outcome.results) == 2
    reason = outcome.report["details"]["selection"]["everything"]
    assert reason.endswith("Python no longer has kernels 1.0, and now has kernels 1.1")


def test_another_option_of_the_build_chooses_everything(write, ctests, run, commit_all):
    ctests(a="true")
    write(".gitignore", "build\n*.json\n")
    write("build/CMakeCache.txt", "WITH_AVX:BOOL=OFF\n")
    commit_all()
    assert run("build", "--write-map=build/map").code == 0
    assert run("build", "--base=HEAD", "--map=build/map").code == 5
    write("build/CMakeCache.txt", "WITH_AVX:BOOL=ON\n")
    assert run("build", "--base=HEAD", "--map=build/map").statuses == {"a": "pass"}
