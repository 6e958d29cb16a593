"""opvet as users install it, in new environments. `make installed` runs this; it downloads."""

import os
import subprocess
import sys

import pytest


def call(*command, cwd, **variables):
    environment = {k: v for k, v in os.environ.items() if k not in ("PYTHONPATH", "VIRTUAL_ENV")}
    return subprocess.run(
        list(map(str, command)),
        cwd=cwd,
        env=environment | variables,
        capture_output=True,
        text=True,
    )


def succeed(*command, cwd, **variables):
    done = call(*command, cwd=cwd, **variables)
    assert done.returncode == 0, done.stdout[-2000:] + done.stderr[-2000:]
    return done.stdout


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_a_new_environment(source, root, tmp_path):
    def run(program, *arguments, **variables):
        return succeed(tmp_path / "env/bin" / program, *arguments, cwd=tmp_path, **variables)

    succeed(sys.executable, "-m", "venv", "env", cwd=tmp_path)
    if source == "wheel":
        run("pip", "wheel", "--no-deps", root)
        address = next(tmp_path.glob("opvet-*.whl")).as_uri()
    else:
        # pip 23 takes a named requirement's URL for a path unless it has a host.
        address = f"git+file://localhost{root}"
    run("pip", "install", f"opvet @ {address}")

    assert run("opvet", "--version") == run("python", "-m", "opvet", "--version")
    shown = run("opvet", "check", "--html", "page.html", NO_COLOR="1", FORCE_COLOR="1")
    assert " passed" in shown
    assert "\x1b" not in shown
    assert "<style>" in (tmp_path / "page.html").read_text()
    words = {"_OPVET_COMPLETE": "bash_complete", "COMP_WORDS": "opvet ga", "COMP_CWORD": "1"}
    assert run("opvet", **words) == "plain,gate\n"
    for arguments in (["check", "--backend=torch"], ["check", "--cluster=tcp://127.0.0.1:1"]):
        missing = call(tmp_path / "env/bin/opvet", *arguments, cwd=tmp_path)
        assert missing.returncode == 2
        assert "pip install" in missing.stderr

    run("pip", "install", "torch==2.13.0", f"opvet[torch] @ {address}")
    assert "4 passed" in run("opvet", "check", "softmax", "--backend=torch")
