"""Names, output and source text stay text in every writer."""

import csv
import io
import json
import re
from html.parser import HTMLParser
from pathlib import Path
from xml.etree import ElementTree

from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from opvet.report import github, html, junit
from opvet.report.text import csv_text, markdown_text, printable
from opvet.results import Report, Result, Status

PIECES = [
    *("</script>", "<!--", "<img src=x>", "<!-- data -->", "]]>", "&amp;", "{{ 7*7 }}", '"', "'"),
    *("|", "\\", "`", "```", "~~~", "**b**", "_i_", "[a](b)", "# h", "- l", "1. l", "==", "    "),
    *("\n", "\r", "\u2028", "\x85", "\t", "\0", "\x1b[2J", "\x1b]0;t\a", "\u202e", "\udc80", "é名"),
    *("::error::x", "::stop-commands::t", "##[error]x", "%0A", ",", ":", "=1+1", "@a", " ", "a"),
]
texts = st.lists(st.sampled_from(PIECES) | st.text(max_size=3), max_size=6).map("".join)
shared_folder = settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
markdown = MarkdownIt("commonmark").enable(["table", "strikethrough"])


def holding(text):
    result = Result(f"a{text}", Status.FAIL, message=f"m{text}", details={"k": text})
    return Report(command="run", created="", results=[result], notes=[f"n{text}"], missing=[text])


class Page(HTMLParser):
    def __init__(self, source):
        super().__init__()
        self.tags, self.texts = [], []
        self.feed(source)

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)

    def handle_data(self, text):
        self.texts.append(text)


@given(texts)
def test_html(text):
    page, plain = (Page(html.render(holding(each)).decode()) for each in (text, "x"))
    assert page.tags == plain.tags
    data = json.loads(next(each for each in page.texts if each.startswith('{"statuses"')))
    assert data["results"][0][0] == printable(f"a{text}")


@given(texts)
def test_junit(text):
    case = ElementTree.fromstring(junit.render(holding(text))).find("testsuite/testcase")
    assert case.get("name") == printable(f"a{text}")
    assert case.find("failure").text == printable(f"m{text}")


@given(texts)
def test_markdown_cell(text):
    page = Page(markdown.render(f"| h |\n| - |\n| {markdown_text(text)} |"))
    assert [tag for tag in page.tags if tag != "br"] == [
        "table",
        "thead",
        "tr",
        "th",
        "tbody",
        "tr",
        "td",
    ]
    assert "".join("".join(page.texts).split()) == "h" + "".join(printable(text).split())
    assert set(Page(markdown.render(markdown_text(text))).tags) <= {"p", "br"}


@shared_folder
@given(texts)
def test_step_summary(text):
    def tags(each):
        (path := Path("summary.md")).unlink(missing_ok=True)
        github.append_summary(holding(each), path)
        return [tag for tag in Page(markdown.render(path.read_text())).tags if tag != "br"]

    assert tags(text) == tags("x")


@given(texts)
def test_csv_cell(text):
    stream = io.StringIO()
    csv.writer(stream).writerow([csv_text(text), "next"])
    ((cell, _),) = csv.reader(io.StringIO(stream.getvalue()))
    assert not cell.strip().startswith(tuple("=+-@"))
    assert cell in (printable(text), "'" + printable(text))


@given(texts)
def test_annotation(text):
    def unescape(text):
        return re.sub("%(0A|3A|2C|25)", lambda match: chr(int(match[1], 16)), text)

    line = github.annotations(holding(text))[-1]
    assert not re.search("[\r\n]", line)
    _, command, message = line.split("::", 2)
    (title,) = command.removeprefix("error title=").split(",")
    assert unescape(title) == printable(f"FAIL a{text}")
    assert unescape(message) == printable(f"m{text}")


@shared_folder
@given(texts.filter(lambda text: "\udc80" not in text))
def test_terminal(opvet, store, text):
    results = [{"id": text, "status": s, "message": text} for s in ("fail", "pass")]
    store("r.json", *results, command=text, notes=[text], missing=[text])
    printed = opvet("report", "r.json", store("b.json", "b fail"), "-v").stdout
    assert not re.search("[\0-\x08\x0b-\x1f\x85\u202e]", printed)
    assert "##[" not in printed
    assert not any(line.lstrip().startswith("::") for line in printed.split("\n"))


def test_a_reproduce_command_runs_its_test_and_nothing_else(cli):
    name = "a b'; touch ran; $(touch ran) `touch ran` *"
    Path("s.sh").write_text(f"# opvet: one command per line\n# name: {name}\nfalse\ntrue\n")
    message = cli("run", "s.sh", "--devices=cpu", report=True).results[name]["message"]
    again = cli(shell=message.rpartition("reproduce: ")[2], report=True)
    assert again.statuses == {name: "fail"}
    assert not Path("ran").exists()
