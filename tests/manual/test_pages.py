"""The manual's links lead somewhere, and its examples work."""

import re
import shlex
from pathlib import Path

import click
import pytest

import opvet
from opvet.baseline import Baseline
from opvet.cli import main
from opvet.config import Config
from opvet.gate.settings import validate

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
FENCE = re.compile(r"^```(\w+)\n(.*?)^```", re.S | re.M)

each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def blocks(page, *languages):
    return [code for language, code in FENCE.findall(page.read_text()) if language in languages]


def commands(page):
    lines = "".join(blocks(page, "sh", "console", "text")).replace("\\\n", " ").splitlines()
    return [
        shlex.split(found[1], comments=True)
        for line in lines
        if (found := re.fullmatch(r"(?:\$ )?opvet (.*)", line))
    ]


def anchors(page):
    headings = re.findall(r"(?m)^#+ (.*)", FENCE.sub("", page.read_text()))
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


@each_page
def test_links_lead_somewhere(page):
    for link in re.findall(r"\]\(([^)\s]+)\)", FENCE.sub("", page.read_text())):
        if not link.startswith("http"):
            name, _, anchor = link.partition("#")
            target = page.parent / name if name else page
            assert target.exists(), link
            assert not anchor or anchor in anchors(target), link


def test_the_readme_lists_every_page():
    readme = PAGES[0].read_text()
    assert [page.name for page in PAGES[1:] if f"(docs/{page.name})" not in readme] == []


@pytest.mark.parametrize("page", list(filter(commands, PAGES)), ids=lambda page: page.name)
def test_commands_have_the_options_that_they_are_shown_with(page):
    for words in commands(page):
        command, context = main, click.Context(main)
        while isinstance(command, click.Group):
            command = command.get_command(context, words.pop(0))
        assert command.make_context(command.name, words).args == []


def test_the_commands_that_need_no_card_or_file_pass(cli):
    for page, command in [
        ("check", "check"),
        (
            "backends",
            "check softmax gelu --backend onnx --mode all --baseline baselines/onnx-cpu.toml",
        ),
    ]:
        assert command.split() in commands(ROOT / f"docs/{page}.md")
        # One dtype of the plain command shows as much, in a fifth of the time.
        assert cli(*command.split(), "--dtype=float64", "-j1", cwd=ROOT).code == 0


@pytest.mark.parametrize(
    "text", [text for page in PAGES for text in blocks(page, "toml") if "[project" not in text]
)
def test_toml_examples_load(text, tmp_path):
    (path := tmp_path / "opvet.toml").write_text(text)
    if "[[known]]" in text:
        assert Baseline.read(path, list).entries
    elif "[ops]" in text:
        assert opvet.read_claims(path)
    else:
        # A profile may speak of components that the rest of its file would define.
        if "components = " in text:
            text += '\n[cover.components.kernels]\ninclude = ["src"]\n'
        validate(Config(text, path))
