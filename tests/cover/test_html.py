import re
import sys

SETTINGS = '[cover.components.core]\ninclude = ["core"]\n'
SOURCE = 'void f() {\n  g("</table><script>é");\n  h();\n  skip();  // LCOV_EXCL_LINE\n}\n'


def pages(work, *arguments):
    """Write the site, and return its index and each linked page by the file's name."""
    folder = work.out / "site"
    answer = work.cover("html", *arguments, "-o", folder)
    assert answer.code == 0, answer.output
    index = (folder / "index.html").read_text()
    links = re.findall(r'<a href="(files/[^"]+)">([^<]+)</a>', index)
    found = {name: (folder / link).read_text() for link, name in links}
    assert not any(re.search("<script|https?:", page) for page in found.values())
    assert (index.count("<script"), "http:" in index) == (1, False)
    return index, found


def test_full_report_has_every_component_and_annotates_the_source(work):
    work.start(
        {"opvet.toml": SETTINGS, "core/<a>.cc": SOURCE, "b.py": "x = 1\n", "tests/t.py": "x\n"}
    )
    record = (
        "SF:core/<a>.cc\nFN:1,f\nFNDA:7,f\nBRDA:2,0,0,7\nBRDA:2,0,1,0\nDA:2,7\nDA:3,0\nDA:4,0\n"
    )
    others = work.trace(
        {"b.py": {1: 1}, "tests/t.py": {1: 1}, "/usr/include/x.h": {1: 1}}, "b.info"
    )
    index, found = pages(work, work.data(record + "end_of_record\n"), others)
    assert list(found) == ["core/&lt;a&gt;.cc", "b.py", "tests/t.py"]
    assert "2 of 3 lines in 2 files, without tests" in index
    assert re.findall(r'(?s)"#component=[^"]+">([^<]+)</a>.*?>([\d.]+%)', index) == [
        ("core/cpp", "50%"),
        ("default/python", "100%"),
        ("tests and excluded files", "100%"),
    ]
    page = found["core/&lt;a&gt;.cc"]
    assert 'L2 class=partial><th>2<td>7<td>  g("&lt;/table&gt;&lt;script&gt;é");<em>1 of 2' in page
    assert "L3 class=missed>" in page
    assert "L4>" in page
    assert "left out 1 files" in index


def test_changed_lines_report_shows_what_the_gate_judges(work):
    work.start({"a.cc": work.code(30), "same.cc": work.code(2)})
    work.commit(
        {"a.cc": work.code(31), "new.cc": work.code(2), "k.cu": "__global__ void k() { g(); }\n"}
    )
    data = work.trace({"a.cc": {2: 0, 30: 0, 31: 1}, "same.cc": {2: 0}})
    index, found = pages(work, data, "--base", "main")
    assert list(found) == ["new.cc", "a.cc", "k.cu"]
    assert re.search(r"(?s)1 of 3</small>.*90% <small>fail", index)
    assert re.findall(r"id=L(\d+)( class=\w+)?", found["a.cc"]) == [
        *((str(line), "") for line in (28, 29, 30)),
        ("31", " class=hit"),
        ("32", ""),
    ]
    assert "no coverage data" in found["new.cc"]
    assert "not measurable" in found["k.cu"]


def test_the_gate_quotes_missed_lines_within_a_limit_and_without_secrets(work, monkeypatch):
    key = "-----BEGIN KEY-----\nMIIEvQIBADANBgkqhkiG9w0"
    monkeypatch.setenv("SIGNING_KEY", key)
    work.start({"README": ""})
    work.commit({"a.cc": f"/*\n{key}\n*/ void f() {{\n  g();\n}}\n", "b.cc": work.code(3000)})
    data = work.trace({"a.cc": {5: 0}, "b.cc": dict.fromkeys(range(2, 3001), 0)})
    report = work.gate(data, "--html", page := work.out / "r.html").report
    excerpts = report["results"][0]["details"]["excerpts"]
    assert len(excerpts["b.cc"]["lines"]) == 500
    lines = {line["number"]: line for line in excerpts["a.cc"]["lines"]}
    assert (lines[3]["text"], lines[5]["text"], lines[5]["runs"]) == ("[REDACTED]", "  g();", 0)
    assert "Also missed: 501-300" in page.read_text()
    assert "MIIE" not in page.read_text() + "".join(pages(work, data)[1].values())
    assert report["details"]["revision"]["base"] == "main"


def test_paths_in_the_data_neither_escape_nor_publish_other_files(work):
    secret = work.data("hunter2\n", "secret.txt")
    index, found = pages(work, work.trace({secret: {1: 1}, "../../x/y.cc": {1: 0}}))
    assert len(found) == 2
    assert "source not found" in index
    assert not any("hunter2" in page for page in found.values())
    assert len(list((work.out / "site/files").iterdir())) == 2


def test_full_reports_count_unimported_python_and_leave_out_what_git_ignores(work):
    kernel = "from numba import cuda\n@cuda.jit\ndef k(x):\n    x[0] = 1\n"
    sources = {"used.py": "import made.stub\n", "idle.py": "x = 1\ny = 2\n", "k.py": kernel}
    others = dict.fromkeys(["tests/test_a.py", "docs/conf.py", "vendor/v.py"], "x = 1\n")
    settings = {".gitignore": "made\n", "opvet.toml": '[cover]\nexclude = ["vendor"]\n'}
    work.start({**sources, **others, **settings, "__init__.py": "", "old.py": "print 1\n"})
    work.write({"made/stub.py": "x = 1\n", "env/pyvenv.cfg": "", "env/lib.py": "x = 1\n"})
    work.run(sys.executable, "-m", "coverage", "run", "used.py")
    index, found = pages(work, ".coverage")
    assert sorted(found) == sorted(sources)
    assert "1 of 6" in index
    assert "not measurable" in found["k.py"]
    assert "git ignores them: made/stub.py" in index
    captured = work.tagged(work.export("capture", ".coverage"))
    assert sorted(captured) == [str(work.root / name) for name in sorted(sources)]
    assert captured[str(work.root / "idle.py")] == {1: 0, 2: 0}
    assert "made/stub.py" in work.export("merge", ".coverage")


def test_data_of_cpp_alone_says_nothing_of_python(work):
    work.start({"a.cc": work.code(2), "idle.py": "x = 1\n"})
    assert list(pages(work, work.trace({"a.cc": {2: 1}}))[1]) == ["a.cc"]
