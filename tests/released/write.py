"""Has a release write the files in `written`: PYTHONPATH=RELEASE/src python write.py.

They are those of 9a87c7e. Write a later release's beside them, never in their place.
"""

import json
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

HERE = Path(__file__).parent
ROOT = "/project"
"""What the files have in place of the folder that they were written in."""

_RUN = "run tests --devices cpu --state state"
_DRIFT = "support --claims xpu2_op_list.cc kernels.cc"
_AUDIT = "tuning audit layers.txt --db db --arch gfx906_60 --rocm 6.2"
_COVER = "cover gate sign.info --diff sign.diff"
_CLAIMS = "support --backend numpy --op abs --dtype float32 -j0"
COMMANDS = {
    "devices": "devices --devices hip:0,1",
    "check-passed": "check checks.py abs:sound/numpy/cpu/float32/eager -j0",
    "check-failed": "check checks.py -j0 --baseline check.toml --write-baseline",
    "check-known": "check checks.py -j0 --baseline check.toml",
    "run-failed": f"{_RUN} --retries 1 --baseline quarantine.toml --write-baseline",
    "run-again": f"{_RUN} --rerun-failed",
    "run-known": f"{_RUN} --baseline quarantine.toml",
    "run-shard": f"{_RUN} --shard 1/1",
    "support-observed": f"{_CLAIMS} --write-claims claims.toml",
    "support-claimed": f"{_CLAIMS} --claims claims.toml",
    "support-failed": f"{_DRIFT} --baseline support.toml --write-baseline",
    "support-known": f"{_DRIFT} --baseline support.toml",
    "tuning-failed": f"{_AUDIT} --baseline tuning.toml --write-baseline --script tune.sh",
    "tuning-known": f"{_AUDIT} --baseline tuning.toml",
    "cover-failed": _COVER,
    "cover-passed": f"{_COVER} --min 75",
    "gate-failed": "gate --base HEAD --profile nightly --devices cpu",
    "gate-passed": "gate --base HEAD --stage support --config passing.toml",
    "report": "report check-failed.json run-shard.json cover-passed.json --earlier run-known.json",
}


def prepare(folder):
    shutil.copytree(HERE / "project", folder, dirs_exist_ok=True)
    identity = ["-c", "user.name=t", "-c", "user.email=t@example.invalid"]
    for words in (["init"], ["add", "."], ["commit", "-m", "base"]):
        subprocess.run(["git", *identity, *words], cwd=folder, check=True, capture_output=True)


def call(line, folder):
    command = [sys.executable, "-m", "opvet", *line.split()]
    env = {**os.environ, "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1", "VIRTUAL_ENV": ""}
    return subprocess.run(command, cwd=folder, env=env, capture_output=True, text=True)


def write(folder, target):
    prepare(folder)
    codes = {}
    for name, line in COMMANDS.items():
        if name == "gate-failed":
            call("init", folder)
        codes[name] = call(f"{line} --json {name}.json", folder).returncode
    (folder / "codes.json").write_text(json.dumps(codes, indent=1) + "\n")
    places = {folder: ROOT, sys.base_prefix: "/usr", os.environ["PYTHONPATH"]: "/opvet"}
    for pattern in ("*.json", "*.toml", "*.sh", "state/*.json", "state/*/*.jsonl"):
        for path in folder.glob(pattern):
            text, name = path.read_text(), path.relative_to(folder)
            for place, stand_in in places.items():
                text = text.replace(str(place), stand_in)
            if not (HERE / "project" / name).exists():
                (target / name).parent.mkdir(parents=True, exist_ok=True)
                (target / name).write_text(text)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        write(Path(scratch), HERE / "written")
