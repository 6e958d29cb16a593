"""Starts opvet's tracer in every Python process of a test, while a map is being written.

opvet puts this folder first in PYTHONPATH.
"""

import os
import sys


def _start() -> None:
    here = os.path.dirname(os.path.abspath(__file__))
    sys.path[:] = [entry for entry in sys.path if os.path.abspath(entry) != here]
    if sys.version_info >= (3, 8) and os.environ.get("OPVET_REACH"):
        package = sys.modules["_opvet_reach"] = type(sys)("_opvet_reach")
        package.__path__ = [os.path.dirname(here)]
        __import__("_opvet_reach.tracer", fromlist=["start"]).start()
    # The interpreter's own sitecustomize, which this one hides, must still run.
    ours = sys.modules.pop("sitecustomize")
    try:
        __import__("sitecustomize")
    except ImportError as error:
        sys.modules["sitecustomize"] = ours
        if error.name != "sitecustomize":
            raise


_start()
