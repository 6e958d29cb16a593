"""A real Dask scheduler and `dask worker` processes, all on 127.0.0.1."""

import json
import os
import subprocess
import sys
import time
from pathlib import Path

BOUND = ["--host", "127.0.0.1", "--dashboard-address", "127.0.0.1:0", "--no-dashboard"]


def wait_for(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "it did not happen in time"
        time.sleep(0.05)
    return value


class Cluster:
    def __init__(self, folder, env=None, protocol="tcp"):
        self.folder, self.processes = Path(folder), {}
        self.file = self.folder / "scheduler.json"
        self.env = {
            **os.environ,
            "PYTHONPATH": str(Path(__file__).parent),
            "STRAYS": str(self.folder / "strays"),
            "VIRTUAL_ENV": "",
            # Dask's own monitoring would cost more than the tests.
            "DASK_DISTRIBUTED__WORKER__PROFILE__ENABLED": "False",
            "DASK_DISTRIBUTED__ADMIN__TICK__INTERVAL": "2s",
            "DASK_DISTRIBUTED__ADMIN__SYSTEM_MONITOR__INTERVAL": "60s",
            "DASK_DISTRIBUTED__WORKER__HTTP__ROUTES": "[]",
            "DASK_DISTRIBUTED__SCHEDULER__HTTP__ROUTES": "[]",
            **(env or {}),
        }
        self._protocol = ["--protocol", protocol]

    def __enter__(self):
        self._start("scheduler", ["scheduler", "--port", 0, "--scheduler-file", self.file])
        try:
            wait_for(lambda: self.file.exists() and self.file.read_text().endswith("}"))
        except BaseException:
            self.__exit__()
            raise
        self.address = json.loads(self.file.read_text())["address"]
        return self

    def __exit__(self, *_):
        for name in list(self.processes):
            self.kill(name)
        strays = self.folder / "strays"
        assert not strays.exists(), strays.read_text()

    def add(self, name, threads=1, nanny=False, env=None, wrapper=()):
        options = ["--name", name, "--nthreads", threads, "--memory-limit", 0]
        options += ["--local-directory", self.folder, "--nanny" if nanny else "--no-nanny"]
        self._start(name, ["worker", self.address, *options], env, wrapper)

    def wait(self):
        for name, process in self.processes.items():
            log = self.folder / f"{name}.log"
            wait_for(
                lambda log=log, process=process: (
                    log.stem == "scheduler" or "Registered to" in log.read_text() or process.poll()
                )
            )
            assert process.poll() is None, log.read_text()

    def kill(self, name):
        process = self.processes.pop(name)
        os.killpg(process.pid, 9)
        process.wait()

    def _start(self, name, arguments, env=None, wrapper=()):
        command = [*wrapper, sys.executable, "-m", "dask", *arguments, *BOUND, *self._protocol]
        with open(self.folder / f"{name}.log", "w") as log:
            self.processes[name] = subprocess.Popen(
                list(map(str, command)),
                cwd=self.folder,
                env={**self.env, "WORKER": name, **(env or {})},
                stdout=log,
                stderr=log,
                start_new_session=True,
            )
