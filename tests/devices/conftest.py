import shlex

import pytest

from opvet.config import Config
from opvet.devices import discovery, hip


class Tools:
    """A PATH that holds only stand-ins for vendors' tools."""

    def __init__(self, folder):
        self.folder = folder
        self._replies = {}

    def add(self, command, reply="", script=None):
        """Answer the command, a shell pattern. The tool refuses all other arguments."""
        name, _, arguments = command.partition(" ")
        replies = self._replies.setdefault(name, {})
        pattern = "*".join(map(shlex.quote, arguments.split("*")))
        replies[pattern] = script or f"printf %s {shlex.quote(reply)}"
        cases = "".join(f"{pattern}) {action};;\n" for pattern, action in replies.items())
        path = self.folder / name
        path.write_text(f'#!/bin/sh\ncase "$*" in\n{cases}*) echo usage >&2; exit 2;;\nesac\n')
        path.chmod(0o755)

    def discover(self, *choices, config="", **environ):
        settings = Config(config, self.folder / "opvet.toml")
        return discovery.discover(settings, choices, {"PATH": str(self.folder), **environ})


@pytest.fixture
def tools(tmp_path, monkeypatch):
    monkeypatch.setattr(hip, "TOPOLOGY", tmp_path / "nodes")
    monkeypatch.setattr(hip, "RENDER_DEVICES", tmp_path / "dri")
    monkeypatch.setattr(discovery, "DEVICE_FOLDER", tmp_path)
    (tmp_path / "bin").mkdir()
    return Tools(tmp_path / "bin")
