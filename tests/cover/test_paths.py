import pytest

from opvet.cover.patterns import Patterns


@pytest.fixture
def changed(work):
    work.start({"src/other.cc": work.code(2), "lib/src/a.cc": "// Another a.cc.\n"})
    work.commit({"src/a.cc": work.code(2)})
    return work


@pytest.mark.parametrize(
    "path",
    [
        *("src/a.cc", "./src//a.cc", "src\\a.cc", "../../src/a.cc", "ROOT/build/../src/a.cc"),
        *("/container/work/src/a.cc", "C:\\ci\\work\\src\\a.cc", "project/src/a.cc"),
    ],
)
def test_spellings_of_a_path_match(changed, path):
    data = changed.trace({path.replace("ROOT", str(changed.root)): {2: 1}})
    assert changed.gate(data).counts == (1, 1, {})


@pytest.mark.parametrize(
    "paths",
    [
        ["/w/lib/src/a.cc"],
        ["/w/src/other.cc", "/w/lib/src/a.cc", "/w/third_party/z/src/a.cc"],
        ["/w/src/other.cc", "/w/third_party/z/src/a.cc"],
        ["src/other.cc", "ROOT/deps/src/a.cc"],
        ["src/other.cc", "/usr/include/src/a.cc"],
        ["src/other.cc", "/opt/other/src/a.cc"],
        ["src/other.cc", "/w/xsrc/a.cc"],
    ],
)
def test_namesakes_coverage_is_not_credited(changed, paths):
    data = changed.trace({path.replace("ROOT", str(changed.root)): {2: 1} for path in paths})
    assert changed.gate(data).details["no_data"] == ["src/a.cc"]


@pytest.mark.parametrize("root", ["", "/w/"])
def test_vendored_copy_beside_the_file_is_left_out(changed, root):
    counts = {"src/other.cc": {2: 1}, "src/a.cc": {2: 0}, "third_party/z/src/a.cc": {2: 1}}
    answer = changed.gate(changed.trace({root + path: one for path, one in counts.items()}))
    assert answer.counts == (1, 0, {"src/a.cc": [2]})


def test_ambiguous_match_is_an_error_that_a_map_settles(changed):
    changed.gate(changed.trace({"a.cc": {2: 1}})).refused("ambiguous", "lib/src/a.cc", "--map")
    assert changed.gate(changed.trace({"a.cc": {2: 1}}), "--map", ".=src").code == 0
    data = changed.trace({"/one/src/a.cc": {1: 1, 2: 0}, "/two/src/a.cc": {1: 0, 2: 1}})
    changed.gate(data).refused("ambiguous", "/one/src/a.cc", "/two/src/a.cc")
    assert changed.gate(data, "--map", "/one=.", "--map", "/two/=").counts == (2, 2, {})


def test_each_input_may_have_its_own_root(changed):
    one = changed.trace({"/one/src/a.cc": {1: 1, 2: 0}}, "one.info")
    two = changed.trace({"/two/src/a.cc": {1: 0, 2: 1}}, "two.info")
    assert changed.gate(one, two).counts == (2, 2, {})


def test_copy_on_this_machine_counts_only_if_it_is_the_same(changed):
    copy = changed.out / "src/a.cc"
    copy.parent.mkdir()
    data = changed.trace({"src/a.cc": {2: 0}, copy: {2: 1}})
    copy.write_text(changed.code(2))
    assert changed.gate(data).code == 0
    copy.write_text(changed.code(3))
    assert changed.gate(data).code == 9


@pytest.mark.parametrize(
    ("path", "code"),
    [
        ("/venv/lib/python3.11/site-packages/pkg/op.py", 0),
        ("/w/build/lib.linux-x86_64/pkg/op.py", 0),
        ("/w/build/python/pkg/op.py", 0),
        ("/venv/lib/python3.11/site-packages/other/python/pkg/op.py", 9),
    ],
)
def test_installed_python_is_its_source(work, path, code):
    work.start()
    work.commit({"python/pkg/op.py": "x = 1\n"})
    assert work.gate(work.trace({"python/pkg/op.py": {1: 0}, path: {1: 1}})).code == code


def test_written_paths_are_the_repositorys(changed):
    for path, options in (("/w/src/a.cc", []), ("a.cc", ["--map", ".=src"])):
        text = changed.export(
            "extract", changed.trace({path: {2: 1}}), "--include", "src/a.cc", *options
        )
        assert list(changed.tagged(text)) == [str(changed.root / "src/a.cc")]


def test_maps_come_from_the_settings_too(work):
    work.start({"opvet.toml": '[cover.paths]\n"/build/gen" = "src"\n'})
    work.commit({"src/a.cc": work.code(2)})
    assert work.gate(work.trace({"/build/gen/a.cc": {2: 1}})).code == 0


def test_root_that_matches_nothing_is_an_error(changed):
    for path in ("/elsewhere/b.cc", "elsewhere/b.cc"):
        changed.gate(changed.trace({path: {2: 1}})).refused("matches no path", path, "--root")
    diff = changed.data(changed.git("diff", "main") + "\n", "a.diff")
    data = changed.trace({changed.root / "src/a.cc": {2: 1}})
    for root in (changed.out, changed.out / "absent"):
        changed.cover("gate", data, "--diff", diff, "--root", root).refused("matches no path")


@pytest.mark.parametrize(
    ("pattern", "matching", "others"),
    [
        ("src/cinn", ["src/cinn/a/b.cc"], ["src/cinn2/a.cc", "x/src/cinn/a.cc"]),
        ("./src/cinn/", ["src/cinn/a.cc"], ["src/a.cc"]),
        ("src\\cinn\\*", ["src/cinn/a/b.cc"], ["src/a.cc"]),
        ("*/cinn/*", ["cinn/a.cc", "/r/src/cinn/a.cc"], ["src/xcinn/a.cc", "xcinn/a.cc"]),
        ("src/**/*.h", ["src/a.h", "src/x/y/a.h"], ["a.h"]),
        ("**/xpu/**", ["xpu/a.cc", "a/xpu/b/c.cc"], ["axpu/a.cc"]),
        ("*.pb.cc", ["a.pb.cc", "x/a.pb.cc"], ["a.cc"]),
        ("third_party", ["a/third_party/b.cc"], ["third_party_glue.cc"]),
        ("/gen", ["gen/a.cc"], ["src/gen/a.cc"]),
        (".", ["a/b.cc"], []),
    ],
)
def test_patterns(pattern, matching, others):
    assert list(filter(Patterns([pattern]).match, matching + others)) == matching
