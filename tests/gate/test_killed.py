import os
import subprocess
import sys
import time


def test_the_build_log_of_a_killed_gate_loses_its_secrets(tmp_path):
    settings = '[gate]\nbuild = ["echo it is $A_TOKEN; sleep 60"]\n[check]\ntargets = ["abs"]\n'
    (tmp_path / "opvet.toml").write_text(settings)
    env = {**os.environ, "A_TOKEN": "made-up-0123456789"}
    command = [sys.executable, "-m", "opvet", "gate"]

    def await_in_log(text):
        deadline = time.monotonic() + 30
        while not any(text in log.read_text() for log in tmp_path.glob(".opvet/gate/**/*.log")):
            assert time.monotonic() < deadline
            time.sleep(0.02)

    with subprocess.Popen(command, cwd=tmp_path, env=env, stdout=subprocess.DEVNULL) as gate:
        try:
            await_in_log("it is made-up")
        finally:
            gate.kill()
    await_in_log("it is [REDACTED]")
