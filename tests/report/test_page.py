"""The page in a real browser."""

import shutil

import pytest

sync_api = pytest.importorskip("playwright.sync_api")
expect = sync_api.expect

QUIET = "disable-gpu disable-quic no-first-run disable-background-networking"
QUIET += " disable-component-update disable-sync"
ODD = "</script><img src=x onerror=alert(1)><!--"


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


def texts(page, selector):
    return page.locator(selector).all_inner_texts()


def test_every_view_shows_its_results(page):
    assert texts(page, "h1") == ["Failed"]
    assert " ".join(texts(page, "nav a")) == (
        "Failures Changes Operators Support Accuracy Timeline Coverage Tuning Results Notes"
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


def test_without_scripts_the_verdict_and_failures_remain(browser, address):
    page = browser.new_page(java_script_enabled=False)
    page.goto(address)
    shown = page.inner_text("body")
    assert all(text in shown for text in ("Failed", "wrong sum", "9999 of 10000"))
