"""Being told of each call of a Python function, by the cheapest means that the interpreter has."""

from __future__ import annotations

import sys
import threading

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from types import CodeType, FrameType
    from typing import Any

address = object.__hash__
"""As good as `id`, which would raise an audit event each time."""
_TOOL = 4


class Calls:
    def __init__(
        self, look: Callable[[FrameType, CodeType], None], miss: Callable[[], None]
    ) -> None:
        """`miss` is called where some calls may have gone unseen."""
        self.outside: set[str] = set()
        """The files of the modules whose calls are of no interest."""
        self.seen: set[int] = set()
        """The addresses of code that need not be looked at if it runs again."""
        self._look, self._miss = look, miss
        self._means = ""
        outside, seen = self.outside, self.seen

        def trace(frame: FrameType, event: str, argument: Any) -> None:
            if frame.f_globals.get("__file__") not in outside:
                code = frame.f_code
                if address(code) not in seen:
                    look(frame, code)

        trace.__dict__["opvet"] = True
        self._trace = trace

    def begin(self) -> None:
        """Start, if this is the first of the project's code. Until then, all is at full speed."""
        if self._means:
            return
        monitoring = getattr(sys, "monitoring", None)
        if monitoring and not monitoring.get_tool(_TOOL):
            self._monitor(monitoring)
            return
        if threading.current_thread() is not threading.main_thread():
            self._miss()
        self._means = "trace"
        if sys.gettrace():
            self.fall_back()
        else:
            threading.settrace(self._trace)
            sys.settrace(self._trace)

    def fall_back(self) -> None:
        """Leave the trace function to a debugger or coverage.py, and take the slower profiler's."""
        if self._means != "trace":
            return
        if sys.getprofile():
            self._miss()
            return

        def profile(frame: FrameType, event: str, argument: Any) -> None:
            if event == "call":
                self._trace(frame, event, argument)

        profile.__dict__["opvet"] = True
        sys.setprofile(profile)
        threading.setprofile(profile)
        self._means = "profile"

    def lose_profile(self) -> None:
        if self._means == "profile":
            self._miss()

    def check(self) -> None:
        """Python drops a trace function that fails, as it does at the recursion limit."""
        hook = sys.getprofile() if self._means == "profile" else sys.gettrace()
        if self._means in ("trace", "profile") and not hasattr(hook, "opvet"):
            self._miss()
            self._means = ""
            self.begin()

    def unseen(self, function: Callable[..., Any]) -> Callable[..., Any]:
        """Let a slow function, which calls none of the project's, run at full speed."""

        def call(*arguments: Any, **options: Any) -> Any:
            hook = sys.gettrace()
            sys.settrace(None if hook is self._trace else hook)
            try:
                return function(*arguments, **options)
            finally:
                sys.settrace(hook)

        return call

    def _monitor(self, monitoring: Any) -> None:
        def started(code: CodeType, offset: int) -> Any:
            if address(code) not in self.seen:
                frame = sys._getframe(1)
                if frame.f_globals.get("__file__") in self.outside:
                    return monitoring.DISABLE
                self._look(frame, code)
            return None

        self._means, events = "monitoring", monitoring.events
        monitoring.use_tool_id(_TOOL, "opvet")
        for event in (events.PY_START, events.PY_RESUME):
            monitoring.register_callback(_TOOL, event, started)
        monitoring.set_events(_TOOL, events.PY_START | events.PY_RESUME)
