"""Each walk-through is typed along, and prints what its page shows.

A block whose first line is `# NAME` or `# add to NAME` goes into that file, and a diff edits the
latest such file. In a console block, `...` stands for anything, and lines may be left out.
"""

import re
import shutil
from pathlib import Path

import pytest

IDENTITY = {
    f"GIT_{role}_{field}": value
    for role in ("AUTHOR", "COMMITTER")
    for field, value in (("NAME", "test"), ("EMAIL", "test@example.com"))
}
needs_googletest = pytest.mark.skipif(
    not (shutil.which("cmake") and Path("/usr/include/gtest").is_dir()),
    reason="needs cmake and GoogleTest",
)


def pattern(line):
    """Times, reals and counts of cases or elements vary with the processor. All else must match."""
    varying = r" *\d+\.\d[\de+-]*|\d+(?= cases| of \d+ (?:cases|elements))|(?<=worst at )\[.*?\]"
    pieces = re.split(rf"\.\.\.|{varying}", line.strip())
    return r"^ *" + ".*".join(map(re.escape, pieces)) + "$"


def missing(shown, printed):
    """The first line that is not printed, in its order."""
    for line in shown:
        if not (found := re.search(pattern(line), printed, re.M)):
            return line
        printed = printed[found.end() :]
    return None


def test_a_line_that_is_not_printed_is_noticed():
    printed = "Summary [ 12.50s] 1 failed\nend\n"
    assert missing(["Summary [  3.24s] 1 failed", "...", "end"], printed) is None
    assert missing(["Summary [  3.24s] 2 failed"], printed)
    assert missing(["end", "Summary ..."], printed)


@pytest.mark.parametrize(
    "page",
    ["vet-a-kernel", "bring-up-a-model", pytest.param("gate-a-repository", marks=needs_googletest)],
)
def test_typing_along(page, root, cli, tmp_path):
    folder, file, outcome = tmp_path / "opvet", None, None
    shutil.copytree(root / "examples", folder / "examples")
    text = (root / f"docs/{page}.md").read_text()
    for language, block in re.findall(r"(?ms)^```(\w+)\n(.*?)^```", text):
        if named := re.match(r"# (add to )?(\S+)\n", block):
            file = folder / named[2]
            file.write_text(file.read_text() + block[named.end() :] if named[1] else block)
        elif language == "diff":
            old, new = (line[1:] for line in block.splitlines())
            assert old in file.read_text()
            file.write_text(file.read_text().replace(old, new))
        elif language == "toml":
            assert set(block.splitlines()) <= set((folder / "opvet.toml").read_text().splitlines())
        else:
            assert language == "console"
            for step in re.split(r"(?m)^\$ ", block)[1:]:
                command, *shown = step.splitlines()
                if command.startswith("cd "):
                    folder /= command.removeprefix("cd ")
                elif command == "echo $?":
                    assert shown == [str(outcome.code)]
                else:
                    outcome = cli(shell=command, cwd=folder, env=IDENTITY)
                    printed = outcome.stdout + outcome.stderr
                    assert bool(outcome.code) == ("FAIL" in step), printed
                    assert missing(shown, printed) is None, printed
    assert outcome
