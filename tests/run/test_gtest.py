import subprocess

import pytest

SOURCE = """
#include <gtest/gtest.h>
#include <unistd.h>
TEST(A, Passes) {}
TEST(A, Fails) { EXPECT_EQ(1, 2); }
TEST(A, Skips) { GTEST_SKIP() << "no card"; }
TEST(A, Crashes) { abort(); }
TEST(A, Leaves) { _exit(0); }
TEST(A, DISABLED_Off) {}
struct P : testing::TestWithParam<int> {};
TEST_P(P, Odd) { EXPECT_TRUE(GetParam() % 2); }
INSTANTIATE_TEST_SUITE_P(Small, P, testing::Values(1, 2));
template <class> struct T : testing::Test {};
TYPED_TEST_SUITE(T, testing::Types<int>);
TYPED_TEST(T, Any) {}
struct Card : testing::Environment {
  void SetUp() override { if (getenv("NO_CARD")) GTEST_SKIP() << "no card"; }
};
auto* card = testing::AddGlobalTestEnvironment(new Card);
"""


@pytest.fixture
def program(write, tmp_path):
    build = ["g++", write("t.cc", SOURCE), "-o", "t", "-lgtest_main", "-lgtest", "-pthread"]
    if (
        subprocess.run(["g++", "-print-file-name=libgtest.a"], capture_output=True).stdout[:1]
        != b"/"
    ):
        pytest.skip("GoogleTest is not installed")
    subprocess.run(build, cwd=tmp_path, check=True)
    return tmp_path / "t"


def test_a_program_under_ctest_passes_only_if_a_case_did(run, ctests, program):
    only = f"{program} --gtest_filter="
    folder = ctests(
        typo=f"{only}B.*",
        coloured=f"{only}B.* --gtest_color=yes",
        skips=f"{only}A.Skips --gtest_brief=1",
        disabled=f"{only}*Off",
        unknown_flag=f"{only}A.Passes --gtest_filtr=A.*",
        listed=f"{only}A.Passes --gtest_list_tests",
        never=f"{only}A.Passes --gtest_repeat=0",
        about_the_list=(f"{only}A.Passes --gtest_list_tests", "PASS_REGULAR_EXPRESSION Passes"),
        no_card=f"NO_CARD=1 {only}A.Passes",
        some=f"{only}A.Skips:A.Passes --gtest_color=yes",
        brief=f"{only}A.Passes --gtest_brief=1",
        second=f"{only}B.*; {only}A.Passes",
    )
    outcome = run(folder)
    passed = {name for name, status in outcome.statuses.items() if status != "skipped"}
    assert (outcome.code, passed) == (0, {"some", "brief", "second", "about_the_list"})
    assert outcome.report["notes"][0].startswith("GoogleTest ran no case (")
    assert run(folder, "-R", "typo|skips").code == 5


def test_each_case_has_its_own_process_and_verdict(run, write, commit_all, program):
    inherited = {"GTEST_TOTAL_SHARDS": "9", "GTEST_SHARD_INDEX": "8", "GTEST_COLOR": "yes"}
    outcome = run("t", env=inherited)
    assert outcome.statuses == {
        "A.Passes": "pass",
        "A.Fails": "fail",
        "A.Skips": "skipped",
        "A.Crashes": "crash",
        "A.Leaves": "error",
        "A.DISABLED_Off": "skipped",
        "Small/P.Odd/0": "pass",
        "Small/P.Odd/1": "fail",
        "T/0.Any": "pass",
    }
    assert outcome.results["A.Skips"]["message"] == "no card"
    headline = outcome.results["A.Fails"]["message"].partition("\n")[0]
    assert headline.endswith("t.cc:4: Expected equality of these values: 1 2")
    assert run("t", "-R", "Odd/0").statuses == {"Small/P.Odd/0": "pass"}

    write("t.cc", SOURCE.replace("TEST_P(P, Odd)", "TEST_P(P, Even)"))
    commit_all()
    write("t.cc", SOURCE.replace("TEST(A, Passes) {}", "TEST(A, Passes) { }"))
    results = run("t", "--base", "HEAD").results
    assert {name for name in results if "new" in results[name]["details"]} == {
        "Small/P.Odd/0",
        "Small/P.Odd/1",
    }
