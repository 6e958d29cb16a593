"""What every vendor's adapter works with: its tool, and the mask that opvet inherited."""

import os
import shlex
import shutil
import signal
import subprocess
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import TypeVar

from msgspec import DecodeError
from msgspec.structs import replace

from opvet.devices.cards import Card, tokens

T = TypeVar("T")


class ProbeError(Exception):
    """There may be cards, but they cannot be listed."""


class ToolHung(ProbeError):
    """A tool timed out. No other command is tried, since it would hang too."""


class ToolMissing(ProbeError):
    """The shell could not find a custom vendor's command."""


@dataclass
class Probe:
    """Runs vendors' tools, each command once, and applies inherited visibility masks."""

    environ: Mapping[str, str]
    timeout: float
    notes: list[str] = field(default_factory=list)
    hidden: bool = False
    """Whether a mask hides all of some vendor's cards on purpose."""
    _replies: dict[tuple[str, ...], str | ProbeError] = field(default_factory=dict)

    def has(self, tool: str) -> bool:
        return shutil.which(tool, path=self.environ.get("PATH")) is not None

    def ask(self, *command: str) -> str:
        """Return a tool's output. Vendors that share a command name share its one reply."""
        if command not in self._replies:
            self._replies[command] = self._run(command)
        reply = self._replies[command]
        if isinstance(reply, ProbeError):
            raise reply
        return reply

    def read(self, parse: Callable[[str], list[T]], *commands: str) -> list[T]:
        """Parse the first of the installed commands that lists something."""
        failures: list[ProbeError] = []
        for command in commands:
            words = shlex.split(command)
            if not self.has(words[0]):
                continue
            try:
                reply = self.ask(*words)
                with suppress(DecodeError, ValueError, LookupError, TypeError, AttributeError):
                    if found := parse(reply):
                        return found
                raise ProbeError(f"`{command}` lists no card in a known form: {_gist(reply)}")
            except ToolHung:
                raise
            except ProbeError as error:
                failures.append(error)
        if failures:
            raise failures[0]
        return []

    def details(self, parse: Callable[[str], list[T]], *commands: str) -> list[T]:
        """Read optional details of cards that are already listed. A failure is only a note."""
        try:
            return self.read(parse, *commands)
        except ProbeError as error:
            self.notes.append(f"some details of the cards are unknown: {error}")
            return []

    def narrow(
        self,
        cards: list[Card],
        variable: str | None,
        find: Callable[[str], Card | None] | None = None,
    ) -> list[Card]:
        """Keep the cards in an inherited mask, under that mask's own tokens."""
        if not cards or variable is None or variable not in self.environ:
            return cards
        value = self.environ[variable]
        find = find or {card.id: card for card in cards}.get
        kept: dict[str, Card] = {}
        for token in tokens(value):
            if card := find(token):
                kept.setdefault(card.id, replace(card, id=token))
                continue
            if token.lower() not in ("-1", "none", "nodevfiles"):  # Slurm writes the last.
                problem = f'{variable}={value}: "{token}" is none of the {len(cards)} cards here'
                if not kept:
                    raise ProbeError(problem)
                self.notes.append(f"{problem}, and ends the list")
            break
        if not kept:
            self.hidden = True
            self.notes.append(f"{variable}={value} hides every {cards[0].kind} card")
        return list(kept.values())

    def _run(self, command: Sequence[str]) -> str | ProbeError:
        shown = f"`{shlex.join(command)}`"
        try:
            process = subprocess.Popen(
                command,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
                env=self.environ,
                errors="replace",
                start_new_session=True,
            )
        except OSError as error:
            return ProbeError(f"{shown} cannot start: {error.strerror}")
        try:
            output, errors = process.communicate(timeout=self.timeout)
        except subprocess.TimeoutExpired:
            return ToolHung(f"{shown} gave no answer in {self.timeout:g} s")
        finally:
            # Do not wait for it: a tool stuck in a driver call survives even this.
            if process.returncode is None:
                with suppress(OSError):
                    os.killpg(process.pid, signal.SIGKILL)
        if process.returncode:
            missing = process.returncode == 127 and command[0] == "/bin/sh"
            kind = ToolMissing if missing else ProbeError
            return kind(f"{shown} exited with {process.returncode}: {_gist(errors + output)}")
        return output


def by_position(cards: Sequence[Card]) -> Callable[[str], Card | None]:
    """Look up the tokens of a mask that numbers the cards from 0."""
    return {str(position): card for position, card in enumerate(cards)}.get


def _gist(output: str) -> str:
    return " ".join(output.split())[:200] or "no output"
