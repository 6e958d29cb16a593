"""The variables that go to workers. The rest may hold secrets, or fit only this machine."""

import os
import sys
from collections.abc import Mapping
from fnmatch import fnmatchcase

MORE = "OPVET_CLUSTER_ENV"
_SENT = (
    *("CI", "TZ", "PYTHONPATH", "PYTHONHASHSEED", "PYTHONWARNINGS", "PYTHONDONTWRITEBYTECODE"),
    *("PYTEST_ADDOPTS", "PYTEST_PLUGINS", "PYTEST_DISABLE_PLUGIN_AUTOLOAD", "GTEST_*"),
    *("ASAN_OPTIONS", "LSAN_OPTIONS", "TSAN_OPTIONS", "UBSAN_OPTIONS"),
    *("COVERAGE_FILE", "COVERAGE_PROCESS_START", "COVERAGE_RCFILE", "COVERAGE_CORE"),
    *("GCOV_PREFIX", "GCOV_PREFIX_STRIP"),
    *("*_NUM_THREADS", "OMP_WAIT_POLICY", "TORCHINDUCTOR_COMPILE_THREADS"),
    *("FLAGS_*", "XLA_FLAGS", "XLA_PYTHON_CLIENT_PREALLOCATE", "JAX_ENABLE_X64"),
    *("TRITON_INTERPRET", "NVIDIA_TF32_OVERRIDE"),
)


def to_send(environ: Mapping[str, str] = os.environ) -> dict[str, str]:
    patterns = (*_SENT, *environ.get(MORE, "").replace(",", " ").split())
    return {
        name: value
        for name, value in environ.items()
        if any(fnmatchcase(name, pattern) for pattern in patterns)
    }


def adopt(sent: Mapping[str, str]) -> None:
    """Take the client's variables. Its PYTHONPATH goes before the worker's, not in its place."""
    own = os.environ.get("PYTHONPATH")
    os.environ.update(sent)
    if path := sent.get("PYTHONPATH"):
        os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, (path, own)))
        sys.path[:0] = map(os.path.abspath, path.split(os.pathsep))
