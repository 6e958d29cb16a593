"""The page in a real browser."""

import json
import shutil
import subprocess

import pytest

sync_api = pytest.importorskip("playwright.sync_api")
expect = sync_api.expect

QUIET = "disable-gpu disable-quic no-first-run disable-background-networking"
QUIET += " disable-component-update disable-sync"
ODD = "</script><img src=x onerror=alert(1)><!--"
TILED = """
import numpy as np, opvet

def kernel(x):
    y = 2 * x
    if x.shape == (16, 40):
        y[:, 32:] = 0
    return y

x = np.random.default_rng(0).random((16, 40), np.float32)
opvet.Check(lambda x: 2 * x, kernel, example=(x,), backend="numpy", dtypes=["float32"])
"""


def result(name, status, message="", seconds=0, **details):
    return {
        "id": name,
        "status": status,
        "message": message,
        "seconds": seconds,
        "details": details,
    }


@pytest.fixture(scope="module")
def browser():
    if not (path := shutil.which("chromium")):
        pytest.skip("chromium is not on PATH")
    with sync_api.sync_playwright() as playwright:
        yield playwright.chromium.launch(
            executable_path=path, args=[f"--{f}" for f in QUIET.split()]
        )


@pytest.fixture(scope="module")
def address(tmp_path_factory, opvet, store):
    folder = tmp_path_factory.mktemp("page")
    # These two come from the real commands, so that the page keeps up with their details.
    opvet("check", "exp", "--dtype=float32", "-j0", "--json", folder / "real-check.json")
    (folder / "s.sh").write_text("# opvet: one command per line\n# name: real\ntrue\n")
    where = ["--state", folder / "state", "--json", folder / "real-run.json"]
    opvet("run", folder / "s.sh", "--devices=hip:0,1", *where)
    cells = [
        result("add/torch/cpu/float32/eager", "pass", evidence={"forward": {"ulp": 300}}),
        result(
            "add/torch/cpu/float16/eager",
            "fail",
            "wrong sum",
            reproduce="opvet check add",
            got=-0.0,
            want=2**63 - 1,
        ),
        result("add/torch/cpu/int64/eager", "unsupported", "refused"),
        result(f"add:{ODD}/torch/cpu/float32/eager", "known", ODD, **{ODD: [ODD]}),
    ]
    attempts = [
        {"status": "fail", "seconds": 1, "start": 0, "cards": ["0"], "worker": "one"},
        {"status": "pass", "seconds": 1, "start": 1, "cards": ["0"], "worker": ODD},
    ]
    tests = [
        result("shaky", "flaky", "passed at attempt 2", 1, start=1, runs=attempts),
        result(
            "slow",
            "timeout",
            "late\nreproduce: opvet run slow",
            9,
            start=1,
            cards=["0"],
            worker="one",
        ),
    ]
    stages = {
        "check": cells,
        "run": tests,
        "support": [result("relu/xpu/float16", "fail", claimed=["list.cc:3"])],
        "cover gate": [
            result("core/cpp", "fail", measured=10000, covered=9999, missing={ODD: [4]})
        ],
        "tuning audit": [
            result("gfx906/a", "pass", verdict="tuned"),
            result("gfx906/b", "fail", "no record", verdict="missing"),
        ],
    }
    for command, results in stages.items():
        store(folder / f"{command}.json", *results, command=command, notes=[ODD])
    earlier = store(folder / "earlier", "slow pass", "dropped pass")
    opvet("report", *folder.glob("*.json"), "--earlier", earlier, "--html", folder / "r.html")
    return (folder / "r.html").as_uri()


@pytest.fixture(scope="module")
def tab(browser):
    tab = browser.new_page()
    tab.set_default_timeout(120_000)
    expect.set_options(timeout=60_000)
    tab.troubles = []
    tab.on("pageerror", lambda error: tab.troubles.append(error))
    tab.on("console", lambda message: tab.troubles.append(message.text))
    tab.on("request", lambda r: r.is_navigation_request() or tab.troubles.append(r.url))
    return tab


@pytest.fixture
def page(tab, address):
    """Every test also checks that the page raised no error and asked for nothing."""
    tab.troubles.clear()
    tab.set_viewport_size({"width": 1280, "height": 800})
    tab.goto(address)
    yield tab
    assert tab.troubles == []


@pytest.fixture
def show(page, opvet, tmp_path):
    """Open the page of a stored report."""

    def show(path, width=1280):
        opvet("report", path, "--html", "r.html")
        page.set_viewport_size({"width": width, "height": 800})
        page.goto((tmp_path / "r.html").as_uri())

    return show


def texts(page, selector):
    return page.locator(selector).all_inner_texts()


def test_every_view_shows_its_results(page):
    assert texts(page, "h1") == ["Failed"]
    assert " ".join(texts(page, "nav a")) == (
        "Failures Changes Operators Support Coverage Tuning Timeline Accuracy Results Notes"
    )
    assert texts(page, "#failures .id")[0] == "slow"
    assert texts(page, "#support td[data-result]") == ["✕"]
    assert texts(page, "#accuracy .lane:not(.axis) > :first-child") == ["add", "exp"]
    assert texts(page, "#timeline .cards > :first-child") == [
        "card 0",
        "card 1",
        "card 0",
        "card 0",
    ]
    assert texts(page, "#slowest .id") == ["slow", "shaky", "real"]
    assert texts(page, "#flaky .id") == ["shaky"]
    assert texts(page, "#coverage td.number")[:2] == ["99.99%", "9999 of 10000"]
    assert texts(page, "#tuning td.number")[0] == "1 of 2"
    assert texts(page, "#tuning .id") == ["gfx906/b"]
    page.select_option("#changes select", "gone")
    assert texts(page, "#changes .id") == ["dropped"]


def test_marks_and_bars_are_where_their_numbers_say(page):
    def box(selector):
        return page.locator(selector).first.bounding_box()

    ticks = {
        int(t.inner_text()): t.bounding_box()
        for t in page.locator("#accuracy .axis div span").all()[1:]
    }
    below, above = (ticks[ulp] for ulp in (128, 512))
    assert below["x"] + below["width"] < box("#accuracy .track .mark")["x"] < above["x"]
    track, bar = box("#timeline .track"), box("#timeline .bar.timeout")
    assert (bar["x"] - track["x"]) / track["width"] == pytest.approx(0.1, abs=0.01)
    assert bar["width"] / track["width"] == pytest.approx(0.9, abs=0.01)
    page.click("[aria-label='Zoom in']")
    assert box("#timeline .bar.timeout")["width"] == pytest.approx(track["width"], abs=1)


def test_failed_unsupported_and_not_run_differ_without_colour(page):
    cells = [
        page.locator(f"#matrix td.{c}").first for c in ("pass", "fail", "unsupported", "absent")
    ]
    assert len({cell.inner_text() for cell in cells}) == 4
    assert len({cell.get_attribute("aria-label").rpartition(": ")[2] for cell in cells}) == 4


def test_the_keyboard_reaches_a_cell_its_evidence_and_the_filter(page):
    page.locator("#matrix select").last.focus()
    for key in ("Tab", "ArrowDown", "ArrowUp", "End", "ArrowLeft", "Enter"):
        page.keyboard.press(key)
    assert texts(page, "#evidence h2") == ["add/torch/cpu/float16/eager"]
    assert texts(page, "#evidence code") == ["opvet check add"]
    assert texts(page, "#evidence dd")[:2] == ["-0.0", str(2**63 - 1)]
    page.reload()  # The address names the open result.
    assert texts(page, "#evidence h2") == ["add/torch/cpu/float16/eager"]
    page.keyboard.press("Escape")
    expect(page.locator("#evidence")).to_be_hidden()
    page.keyboard.type("/WRONG add")
    assert texts(page, "#results .id") == ["add/torch/cpu/float16/eager"]


def test_filters_narrow_every_view(page):
    page.click(".chip[data-status=fail]")
    assert texts(page, "#matches") == ["4 of 12 results"]
    assert texts(page, "#matrix td[data-result]") == ["✕"]
    assert page.is_hidden("#timeline")
    page.select_option("#stage", "cover gate")
    assert texts(page, "#results .id") == ["core/cpp"]
    page.click("#clear")
    page.select_option("#matrix [aria-label=Backend]", "numpy")
    assert texts(page, "#matrix tbody th") == ["exp"]
    page.click("#failures .row")
    assert texts(page, "#evidence code") == ["opvet run slow"]


def test_names_and_output_stay_text(page):
    page.click("#matrix td.known")
    assert texts(page, "#evidence pre") == [ODD]
    assert ODD in texts(page, "#evidence dt")
    assert page.locator("img").count() == 0


def test_it_fits_a_phone_and_follows_the_dark_scheme(page):
    def background(scheme):
        page.emulate_media(color_scheme=scheme)
        return page.evaluate("getComputedStyle(document.body).backgroundColor")

    page.set_viewport_size({"width": 360, "height": 700})
    assert page.evaluate("document.documentElement.scrollWidth") == 360
    assert background("dark") != background("light")


def test_a_large_report_draws_a_little_and_finds_anything(page, opvet, store, tmp_path):
    cells = [f"op{n // 50}/torch/cuda:{n % 50}/float32/eager pass" for n in range(4000)]
    tests = [result(f"t{n}", "pass", "", 0.1, start=n / 10) for n in range(4000)]
    tests[1234]["status"] = "fail"
    files = [store("a.json", *cells, command="check"), store("b.json", *tests)]
    opvet("report", *files, "--html", "r.html")
    page.goto((tmp_path / "r.html").as_uri())
    assert page.locator("[data-result]").count() < 2500
    assert "t1234" in page.get_attribute("#timeline .bar.fail", "title")
    page.click("#results .more")
    assert page.locator("#results .row").count() == 125
    page.fill("#search", "op79/ cuda:49")
    assert texts(page, "#matrix td[data-result]") == ["✓"]


def test_an_empty_report_says_so(page, opvet, store, tmp_path):
    opvet("report", store("a.json"), "--html", "r.html")
    page.goto((tmp_path / "r.html").as_uri())
    assert texts(page, "h1") == ["Nothing judged"]


def test_the_address_holds_the_filters_and_the_open_result(page):
    def state():
        opened = texts(page, "#evidence[open] h2")
        dtype = page.input_value("#matrix [aria-label=Dtype]")
        return page.input_value("#search"), texts(page, "#matches")[0], dtype, opened

    states = [state()]
    for step in (
        lambda: page.keyboard.type("/add"),
        lambda: page.click(".chip[data-status=fail]"),
        lambda: page.select_option("#matrix [aria-label=Dtype]", "float16"),
        lambda: page.click("#matrix td.fail"),
    ):
        step()
        states.append(state())
    assert states[-1] == ("add", "1 of 12 results", "float16", ["add/torch/cpu/float16/eager"])
    page.reload()
    assert state() == states[-1]
    for earlier in states[-2::-1]:
        page.go_back()
        assert state() == earlier
    for later in states[1:]:
        page.go_forward()
        assert state() == later
    page.click("#evidence .close")
    page.click("nav a:text('Results')")
    page.reload()
    assert state() == states[-2]


@pytest.mark.parametrize("place", ["check/slow", "run/gone%", f"run/{ODD}"])
def test_a_link_to_a_missing_result_says_so(page, address, place):
    page.goto(f"{address}#{place}?status=bogus&stage=bogus")
    expect(page.locator("#evidence")).to_contain_text("No such result")
    assert texts(page, "#evidence .id") == ["slow"] * place.endswith("slow")
    assert texts(page, "#matches") == ["12 results"]


def test_the_matrix_counts_and_orders_what_its_filters_leave(page, show, store):
    cells = ["a/t/cpu/float16/eager fail", "a/t/cpu/float64/eager fail", "a/t/cpu/int8/eager pass"]
    show(store("a.json", *cells, "b/t/cpu/int8/eager fail", command="check"))
    assert texts(page, "#matrix tbody th") == ["a\n✕2", "b\n✕1"]
    page.select_option("#matrix [aria-label=Dtype]", "int8")
    assert texts(page, "#matrix tbody th") == ["b\n✕1", "a"]


def test_a_failing_cell_is_plotted_at_its_error_and_not_at_its_passing_cases(page, show, store):
    def cell(name, **finding):
        details = {"findings": [{"summary": "", **finding}], "evidence": {"forward": {"ulp": 0.5}}}
        return result(f"{name}/t/cpu/float32/eager", "fail", **details)

    cells = [
        cell("new", kind="value", worst={"ulp": 9}),
        cell("old", kind="value", summary="got 1, want 2 (8 ulp off, 1 allowed)"),
        cell("nan", kind="non-finite"),
        cell("raises", kind="exception"),
    ]
    show(store("a.json", *cells, command="check"))
    lanes = texts(page, "#accuracy .lane:not(.axis) > span")
    assert " ".join(lanes) == "nan ∞ new 9 old 8"


def test_long_names_and_the_axis_stay_legible_on_a_phone(page, show, store):
    finding = {"summary": "", "kind": "value", "worst": {"ulp": 1e9}}
    names = [f"{'long_' * 8}{end}/t/cpu/float32/eager" for end in "ab"]
    cells = (result(name, "fail", findings=[finding]) for name in names)
    show(store("a.json", *cells, command="check"), width=360)
    labels = "#accuracy .lane > span:first-child, #matrix tbody th span"
    assert page.eval_on_selector_all(
        labels, "all => all.every(s => s.scrollWidth <= s.offsetWidth)"
    )
    edges = page.eval_on_selector_all(
        "#accuracy .axis > div span",
        "all => all.map(s => s.getBoundingClientRect()).flatMap(r => [r.left, r.right])",
    )
    assert len(edges) == 16
    assert edges == sorted(edges)


def test_the_only_failure_is_explained_without_a_click(page, show, store):
    findings = [{"kind": kind, "summary": f"bad {kind}"} for kind in ("value", "shape")]
    failed = result("a", "fail", "value: bad value", findings=findings, reproduce="opvet check a")
    show(store("a.json", failed, "b pass", command="check"))
    assert texts(page, "#failures .remark") == ["2 findings; value: bad value"]
    assert texts(page, "#failures .finding .tag") == ["value", "shape"]
    assert texts(page, "#failures .command code") == ["opvet check a"]
    show(store("a.json", failed, "b fail", command="check"))
    assert texts(page, "#failures .finding") == []


def test_a_finding_shows_its_values_and_where_the_errors_lie(page, opvet, show, tmp_path):
    (tmp_path / "k.py").write_text(TILED)
    opvet("check", "k.py", "-j0", "--json", "k.json")
    show("k.json", width=360)
    page.click("#failures .row")
    assert texts(page, "#evidence .finding dt")[:3] == ["got", "want", "error"]
    assert texts(page, "#evidence .finding dd")[0] == "0.0"
    assert texts(page, "#evidence .axes code") == ["all", "32:40"]
    row = page.eval_on_selector(
        "#evidence .plane canvas",
        "c => [...c.getContext('2d').getImageData(0, 5, c.width, 1).data]",
    )
    opacities = row[3::4]
    assert opacities.index(255) / len(opacities) == pytest.approx(32 / 40, abs=0.01)
    assert "Resolution" in texts(page, "#evidence h3")
    assert page.eval_on_selector("#evidence", "d => d.scrollWidth <= d.clientWidth")


def test_details_of_another_shape_are_shown_raw(page, show, store):
    odd = {"findings": [{"summary": "s", "map": {"rows": [1]}}], "runs": 3, "calls": [1]}
    show(store("a.json", result("a", "fail", "m", **odd), details={"revision": 1}))
    page.click("#failures .row")
    assert texts(page, "#evidence pre") == ["m"]
    assert "findings" in texts(page, "#evidence dt")


def test_a_models_calls_are_in_order_around_the_first_wrong_one(page, show, store):
    def call(number, status="pass", step=1):
        return {"number": number, "operator": ODD, "status": status, "step": step, "module": ODD}

    mm = result("mm/torch/cpu/float32/eager", "pass", calls=[call(n) for n in range(0, 80, 2)])
    wrong = [call(3, "fail", step=2), call(41, "fail")]
    show(store("a.json", mm, result("a/torch/cpu/float32/eager", "fail", calls=wrong)), width=360)
    assert texts(page, "#calls .wrong .ordinal") == ["23"]
    assert texts(page, "#calls .why b") == ["First wrong call"]
    page.click("#calls .more")
    assert texts(page, "#calls .wrong .ordinal") == ["3", "23"]
    assert page.evaluate("document.documentElement.scrollWidth") == 360
    page.click(".chip[data-status=fail]")
    assert texts(page, "#calls .ordinal") == ["3", "23"]


@pytest.fixture
def change(tmp_path):
    """A repository with one change, and a tracefile. Returns the two commits."""

    def git(*words):
        who = ["-c", "user.name=a", "-c", "user.email=a@example.com", "-c", "commit.gpgsign=false"]
        return subprocess.check_output(["git", *who, *words], text=True).strip()

    git("init", "-qb", "main")
    git("commit", "-qm", "Start", "--allow-empty")
    (tmp_path / "a.cc").write_text(f"void f() {{\n  if (x)\n    g({json.dumps(ODD * 3)});\n}}\n")
    (tmp_path / "b.cc").write_text("void h() {\n  g();\n}\n")
    git("add", ".")
    git("commit", "-qm", ODD)
    records = ["a.cc\nBRDA:2,0,0,0\nBRDA:2,0,1,5\nDA:2,5\nDA:3,0", "b.cc\nDA:2,1"]
    (tmp_path / "a.info").write_text("".join(f"SF:{each}\nend_of_record\n" for each in records))
    return git("rev-parse", "HEAD", "HEAD~").split()


def test_a_failed_gate_shows_its_commit_and_the_missed_source(page, opvet, show, change):
    opvet("cover", "gate", "a.info", "--base=HEAD~", "--json=a.json")
    show("a.json", width=360)
    assert texts(page, ".revision code") == [commit[:9] for commit in change]
    assert texts(page, ".revision b") == [ODD]
    assert texts(page, "#coverage tr.partial em") == ["1 of 2 branches taken"]
    assert page.evaluate("document.documentElement.scrollWidth") == 360
    page.click("#failures .row")
    assert ODD in texts(page, "#evidence tr.missed")[0]
    assert page.locator("img").count() == 0


def test_a_stage_that_never_ran_is_no_failure(page, opvet, tmp_path, change):
    settings = '[gate]\nbuild = ["false"]\n[run]\npaths = ["."]\n[cover]\n'
    (tmp_path / "opvet.toml").write_text(settings)
    assert opvet("gate", "--base=HEAD~", "--html=r.html").exit_code == 1
    page.goto((tmp_path / "r.html").as_uri())
    assert texts(page, "#failures .id") == ["build"]
    assert texts(page, ".parts .word") == ["✕ failed", "· not run", "· not run"]
    assert texts(page, ".revision code") == [commit[:9] for commit in change]


def test_the_coverage_pages_sort_search_and_fit_a_phone(page, opvet, tmp_path, change):
    opvet("cover", "html", "a.info", "-o", "site")
    page.set_viewport_size({"width": 360, "height": 700})
    page.goto((tmp_path / "site/index.html").as_uri())
    assert texts(page, "#files tbody a") == ["a.cc", "b.cc"]
    page.click("#files button:text('Missed')")
    page.reload()
    assert texts(page, "#files tbody a") == ["b.cc", "a.cc"]
    page.fill("#search", "A.")
    assert texts(page, "#files tbody a") == ["a.cc"]
    assert page.evaluate("document.documentElement.scrollWidth") == 360
    page.click("#files tbody a")
    page.click(".jumps a.missed")
    assert ODD in page.inner_text("tr:target")
    assert page.evaluate("document.documentElement.scrollWidth") == 360
    page.go_back()
    page.go_back()
    assert (page.input_value("#search"), texts(page, "#files tbody a")) == ("A.", ["a.cc"])


def test_without_scripts_the_verdict_and_failures_remain(browser, address):
    page = browser.new_page(java_script_enabled=False)
    page.goto(address)
    shown = page.inner_text("body")
    assert all(text in shown for text in ("Failed", "wrong sum", "9999 of 10000"))
