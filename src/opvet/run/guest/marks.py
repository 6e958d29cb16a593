"""The vocabulary of a log of what a test reached.

Each line is a process id, a number and a path, with tabs between and a NUL after.
A positive number is the first
line of a function that ran. The others are below.
"""

FOLDER, LOG = "OPVET_REACH", "OPVET_REACH_LOG"
"""Variables: the folder that all of a run's processes share, and one test's log."""

LOADED = 0
"""A module was imported, or a C++ source was linked in."""
READ = -1
"""A file was opened as data, or a folder was listed, so all of it counts."""
UNIT = -2
"""Some function of a C++ source ran, and the counters cannot tell which."""

# These have no path.
BLIND = -3
"""Some of what it ran could not be seen."""
NATIVE = -4
"""It may have run the project's compiled code without counters."""
COUNTED = -5
"""It ran compiled code with counters."""
DOCSTRINGS = -6
"""It may have read docstrings."""
ONE_CASE = -7
"""It is a single GoogleTest case, whatever others its program holds."""

# These never reach a map. In place of a path, each has what its line says.
LIBRARY = -10
"""The path of native code that it loaded."""
PROGRAM = -11
"""The path of a program that it started."""
CASE = -12
"""The name of the case that starts, or nothing for the time outside cases."""
LASTING = -13
"""Nothing. The process's further lines, until the next CASE, hold for all later cases."""
ALIVE = -14
"""The id of a child process that is running as a case starts."""
CHILDREN = -15
"""The name of an earlier case, whose child processes count for this one too."""
STARTED = -16
"""The log of the template that it was forked from, if any."""
FORKED = -17
