import os
import subprocess
import sys
import time


def test_the_build_log_never_holds_a_secret_even_if_the_gate_is_killed(tmp_path):
    build = "echo it is $A_TOKEN; printf $A_TOKEN.; sleep 60"
    settings = f'[gate]\nbuild = ["{build}"]\n[check]\ntargets = ["abs"]\n'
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
            await_in_log("it is [REDACTED]")
        finally:
            gate.kill()
    await_in_log("[REDACTED].")
