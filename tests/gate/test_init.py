import re
import shlex
import shutil
import subprocess
import tomllib

import pytest
from click.testing import CliRunner

from opvet.cli import main
from opvet.config import Config
from opvet.gate import settings


def init(*words):
    return CliRunner().invoke(main, ["init", *words])


@pytest.mark.parametrize(
    "files", [{"opvet.toml": "mine"}, {"pyproject.toml": "[tool.opvet.run]\njobs = 1"}]
)
def test_never_overwrites_or_hides(repo, files):
    repo.write(files)
    assert init().exit_code == 2
    assert {path.name: path.read_text() for path in repo.path.glob("*.toml")} == files
    assert "[run]" in init("--print").stdout


def test_with_nothing_found_every_comment_is_a_valid_setting(repo):
    assert "no stage" in init().stdout
    text = (repo.path / "opvet.toml").read_text()
    assert tomllib.loads(text) == {}
    live = re.sub(r"(?m)^# (?=\[|\]|    |[\w.]+ = )", "", text)
    config = Config(live, repo.path / "opvet.toml")
    settings.validate(config)
    assert settings.Settings.load(config).stages == list(settings.STAGES)


def test_leaves_out_what_is_not_the_projects_own(repo):
    names = [
        *('it"s/tests/unit/test_a.py', 'it"s/tests/test_b.py', "lib/ops/add_test.py"),
        *("ignored/test_c.py", "env/test_d.py", "env/pyvenv.cfg", "third_party/x/test_e.py"),
        *("build/CMakeCache.txt", "build/test_f.py", "setup.py"),
    ]
    repo.write(dict.fromkeys(names, ""))
    repo.write({".gitignore": "ignored", "CMakeLists.txt": "INCLUDE( CTest )", "x.toml": "ops = ["})
    repo.write({"chip.toml": 'backend = "numpy"\nops.abs = ["float32"]'})
    written = tomllib.loads(init("--print").stdout)
    assert written["run"]["paths"] == ["build/coverage", 'it"s/tests', "lib"]
    assert written["cover"]["exclude"] == ["setup.py", "third_party"]
    assert written["support"] == {
        "claims": ["chip.toml"],
        "backends": ["numpy"],
        "devices": ["cpu"],
    }


def test_no_stage_that_could_not_judge(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "test_a.py").touch()
    (tmp_path / "chip.toml").write_text('ops.abs = ["float32"]')
    (tmp_path / "layers.txt").write_text("MIOpenDriver conv -n 1")
    assert "with the stages run\n" in init().stdout


@pytest.mark.parametrize(
    ("files", "paths"),
    [
        # A list of files would leave out the next test to be added.
        ({"test_a.py": "", "more/test_b.py": ""}, ["."]),
        ({"test_a.py": "", "vendor/test_b.py": ""}, ["test_a.py"]),
        ({"pytest.ini": "[pytest]\npython_files = check_*.py", "qa/check_a.py": ""}, ["."]),
        ({"tox.ini": "[pytest]\ntestpaths = qa", "qa/test_a.py": "", "demo/test_b.py": ""}, ["."]),
        ({"cpp/CMakeLists.txt": "enable_testing()"}, ["build"]),
        ({"CMakeLists.txt": "", "tests/CMakeLists.txt": "enable_testing()"}, None),
    ],
)
def test_finds_the_suites_that_the_projects_own_tools_would(repo, files, paths):
    repo.write(files)
    written = tomllib.loads(init("--print").stdout)
    assert written.get("run", {}).get("paths") == paths
    if paths == ["build"]:
        assert written["gate"]["build"][0].startswith("cmake -S cpp -B build")


# An optimiser removes these functions, which then count as missed.
INLINED = """
    static int round_up(int n, int to) {
      return (n + to - 1) / to * to;
    }
    int k(int n) {
      return round_up(n, 4);
    }
"""


@pytest.mark.parametrize(
    ("language", "defaults"),
    [
        (
            "CXX",
            "if(NOT CMAKE_BUILD_TYPE)\nset(CMAKE_BUILD_TYPE Release)\nendif()",
        ),
        ("CXX", 'SET(CMAKE_BUILD_TYPE "RelWithDebInfo")'),
        ("CXX", 'set(usual Release)\nset(CMAKE_BUILD_TYPE "${usual}")'),
        ("CXX", 'set(CMAKE_CXX_FLAGS "-Wall -O3")'),
        ("CUDA", "set(CMAKE_BUILD_TYPE Release)\nset(CMAKE_CUDA_SEPARABLE_COMPILATION ON)"),
    ],
    ids=["default", "forced", "variable", "flags", "cuda"],
)
def test_the_file_measures_a_project_whatever_its_defaults(repo, language, defaults):
    if not all(map(shutil.which, ["cmake", "nvcc" if language == "CUDA" else "g++"])):
        pytest.skip("CMake or the compiler is not installed")
    end = "cu" if language == "CUDA" else "cc"
    lines = [
        *("cmake_minimum_required(VERSION 3.18)", "set(CMAKE_CUDA_ARCHITECTURES 80)"),
        *(f"project(k {language})", "include(defaults.cmake)", "enable_testing()"),
        *(f"add_executable(t tests/t.{end} k.{end})", "add_test(NAME t COMMAND t)"),
    ]
    repo.write({"CMakeLists.txt": "\n".join(lines), "defaults.cmake": defaults})
    repo.write({f"tests/t.{end}": "int k(int); int main() { return k(3) != 4; }"})
    repo.write({f"k.{end}": "int k(int n) {\n  return n + 1;\n}\n"})
    init()
    repo.start({})
    repo.commit({f"k.{end}": INLINED})
    done = repo.gate("--base", "main")
    assert done.code == 0, done.stdout
    assert done.results["default/cpp"]["details"]["covered"] == 3
    flags = (repo.path / "build/CMakeFiles/t.dir/flags.make").read_text()
    assert re.findall(r"-O\w", flags)[-1] == "-O0"


@pytest.mark.parametrize("files", [{"k.hip": ""}, {"gpu.cmake": "enable_language(HIP)"}])
def test_hip_flags_count_on_the_host_alone(repo, files):
    if not shutil.which("clang"):
        pytest.skip("clang is not installed")
    repo.write({"CMakeLists.txt": "enable_testing()", "k.cc": "", **files})
    words = shlex.split(tomllib.loads(init("--print").stdout)["gate"]["build"][0])
    flags = dict(word.split("=", 1) for word in words if "=" in word)["-DCMAKE_HIP_FLAGS"]
    plan = f"clang -### -x hip -nogpulib -nogpuinc --offload-arch=gfx90a {flags} -c k.cc"
    steps = subprocess.run(plan.split(), capture_output=True, text=True).stderr.splitlines()
    compiles = {"-fcuda-is-device" in step: step for step in steps if '"-cc1"' in step}
    assert '"-O0"' in compiles[False]
    assert ".gcda" in compiles[False]
    assert ".gcda" not in compiles[True]


def test_finds_the_kernels_of_a_plug_in(repo):
    repo.write({"kernels/k.cu": "PD_CUSTOM_KERNEL_REGISTER(abs, acme, ALL_LAYOUT, F, float) {}"})
    assert 'claims = ["kernels"]' in init("--print").stdout


@pytest.mark.parametrize("folder", ["build", "out/debug", "."])
def test_an_unignored_build_makes_no_test_new(repo, cli, folder):
    if not shutil.which("cmake"):
        pytest.skip("CMake is not installed")
    project = """
        cmake_minimum_required(VERSION 3.18)
        project(p NONE)
        enable_testing()
        file(GLOB scripts RELATIVE ${CMAKE_SOURCE_DIR} *.op)
        foreach(script ${scripts})
          get_filename_component(op ${script} NAME_WE)
          add_test(NAME ${op} COMMAND true)
          add_test(NAME test_${op} COMMAND true)
        endforeach()
    """
    repo.start({"CMakeLists.txt": project, "conv.op": ""})
    repo.write({"gemm.op": ""})
    subprocess.run(["cmake", "-B", folder], check=True, capture_output=True)
    done = cli("run", folder, "--base", "main", "--devices", "cpu", cwd=repo.path, report=True)
    assert "test_conv" in done.results
    assert [name for name, each in done.results.items() if "new" in each["details"]] == ["gemm"]
