"""What is read from C++ and TOML, and what is said of the rest."""

import importlib.util
import re
import shutil
import subprocess
import tempfile
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from opvet.errors import UsageError
from opvet.support import sources
from opvet.support.conditions import describe


def spelled(claim):
    return f"{claim.name} {claim.dtype}" + (f" if {describe(claim.when)}" if claim.when else "")


def registered(*names, defines=()):
    found = sources.read(names, defines)
    assert found.unread == []
    return {f"{each.device} {spelled(each.claim)}" for each in found.registrations}


def listed(name):
    found = sources.read([name])
    assert found.unread == []
    return {f"{each.chip} {spelled(claim)}" for each in found.lists for claim in each.claims}


def test_forms_of_registration(here):
    text = """
        PD_REGISTER_KERNEL(a,  // a comment, with a comma
            GPUDNN, ALL_LAYOUT, phi::F, ::phi::dtype::complex<float>, /* int, */ phi::float16) {}
        // PD_REGISTER_KERNEL(commented, CPU, ALL_LAYOUT, F, float) {}
        const char* s = "PD_REGISTER_KERNEL(quoted, CPU, ALL_LAYOUT, F, float) // ";
        using Wide = int64_t;
        PD_REGISTER_PLUGIN_KERNEL(b, npu, ALL_LAYOUT, F, Wide) {}
        PD_BUILD_PHI_KERNEL(c, custom_cpu, ALL_LAYOUT, F, double) {}
        PD_REGISTER_KERNEL_FOR_ALL_DTYPE(d, XPU, ALL_LAYOUT, F<phi::XPUContext>) {}
        PD_REGISTER_KERNEL_FOR_ALL_BACKEND_DTYPE_EXCEPT_CUSTOM(e, ALL_LAYOUT, F) {}
    """
    assert registered(here("k.cc", text)) == {
        *("gpu a complex64", "gpu a float16", "npu b int64", "custom_cpu c float64", "xpu d *"),
        *("cpu e *", "gpu e *", "xpu e *"),
    }


def test_every_registration_macro_of_the_installed_paddle_is_read(here):
    if not (paddle := importlib.util.find_spec("paddle")):
        pytest.skip("Paddle is not installed")
    headers = Path(paddle.origin).parent.glob("include/paddle/phi/**/kernel_registry.h")
    text = "".join(path.read_text() for path in headers).replace("\\\n", "")
    forms = dict(re.findall(r"#define (PD_\w+)\(\s*(kernel_name,[^)]*_fn[^)]*)\)", text))
    assert {"PD_BUILD_NEW_PHI_KERNEL", "PD_CUSTOM_KERNEL_REGISTER_FOR_ALL_DTYPE"} < forms.keys()
    for form, parameters in forms.items():
        call = parameters.replace("backend", "XPU").replace("...", "float, int")
        found = sources.read([here("k.cc", f"{form}({call}) {{}}")])
        dtypes = {each.claim.dtype for each in found.registrations if each.device == "xpu"}
        expected = {"float32", "int32"} if "..." in parameters else {"*"}
        assert (found.unread, dtypes) == ([], expected), form


def test_registrations_of_old_operators_and_of_plug_ins_for_cuda(here):
    text = """
        REGISTER_OP_XPU_KERNEL(elementwise_add, ops::K<Context, float>,
                               ops::K<Context, ops::Functor<plat::complex<double>>>);
        REGISTER_OP_KERNEL(b, KP, phi::XPUPlace, ops::K<ops::kRedSum, long long>);
        REGISTER_OP_CUDA_KERNEL(c, ops::K<int>);
        PD_CUSTOM_KERNEL_REGISTER(d, metax, ALL_LAYOUT, F, phi :: float16, long int) {}
    """
    assert registered(here("k.cc", text)) == {
        *("xpu add float32", "xpu add complex128", "kps b int64", "gpu c int32"),
        *("metax d float16", "metax d int64"),
    }


@pytest.mark.parametrize(
    "text",
    [
        '[ops]\nexp = ["float16"]',
        '[ops]\nexp = "FP16"',
        'chip = "c"\nexp = ["half", "float16"]',
        '\n[ops.exp]\ndtypes = ["float16"]',
        '\n[exp]\ndtypes = ["float16"]',
    ],
)
def test_forms_of_toml(here, text):
    (claim,) = sources.read([here("c.toml", text)]).lists[0].claims
    assert claim[:3] == ("exp", "float16", "c.toml:2")


def test_macros_expand_with_the_line_of_their_use(here):
    here("k/types.h", "#ifndef T_H\n#define T_H\n#define FLOATS float, double\n#endif\n")
    here("k/act.h", "#define ACT(n) PD_REGISTER_KERNEL(n, CPU, ALL_LAYOUT, F, bool) {}\n")
    here("k/relu.cc", '#include "act.h"\nACT(relu)\n')
    text = """#include "some/where/types.h"
        #define ONE(name, ...) /* two
           lines */ PD_REGISTER_KERNEL(name, \\
            XPU, ALL_LAYOUT, phi::name##Kernel, int, ##__VA_ARGS__) {}
        #define BOTH(name) ONE(name, FLOATS) ONE(name##_raw)
        BOTH(add)
        #undef BOTH
        #define BOTH(name) ONE(name)
        BOTH(mul)
    """
    here("k/add.cc", text)
    assert registered("k") == {
        *("xpu add int32", "xpu add float32", "xpu add float64", "xpu add_raw int32"),
        *("xpu mul int32", "cpu relu bool"),
    }
    places = {each.claim.name: each.claim.place for each in sources.read(["k"]).registrations}
    assert (places["add"], places["mul"]) == ("k/add.cc:6", "k/add.cc:9")


def test_branches_follow_each_devices_build(here):
    text = """
        #if 0
        PD_REGISTER_KERNEL(dead, XPU, ALL_LAYOUT, F, Unknown) {}
        #elif defined(PADDLE_WITH_XPU_KP)
        PD_REGISTER_KERNEL(a, KPS, ALL_LAYOUT, F, int) {}
        #else
        PD_REGISTER_KERNEL(a, KPS, ALL_LAYOUT, F, double) {}
        #endif
        #if defined PADDLE_WITH_XPU && !defined(PADDLE_WITH_CUDA)
        PD_REGISTER_KERNEL(b, XPU, ALL_LAYOUT, F,
        #if VERSION >= 7
            int, float) {}
        #else
            bool) {}
        #endif
        #endif
    """
    both = {"kps a int32", "gpu a float64"}
    assert registered(here("k.cu", text)) == both | {
        "xpu b int32 if VERSION >= 7",
        "xpu b float32 if VERSION >= 7",
        "xpu b bool if !(VERSION >= 7)",
    }
    assert registered("k.cu", defines=["VERSION=6"]) == both | {"xpu b bool"}


def test_forms_of_list(here):
    text = """
        const XPUKernelSet kHalves = XPUKernelSet({FLOAT16, DataType::BFLOAT16});
        #define INTS phi::DataType::INT32, phi::DataType::INT64
        XPUOpMap& get_kl3_ops() {
          static XPUOpMap s_xpu3_kernels{  // 支持的op
            {"named", kHalves},
            {"macro", XPUKernelSet{INTS}},
            // {"commented", XPUKernelSet({FLOAT32})},
            {"old", XPUKernelSet({pOpKernelType(vartype::FP32, XPUPlace())})},
            {"fft", XPUKernelSet({
        #ifdef WITH_FFT
                COMPLEX64,
        #endif
                BOOL})},
            {"named", XPUKernelSet({INT8})},
            {"replaced", {BOOL}},
          };
          s_xpu3_kernels["replaced"] = XPUKernelSet({INT8});
          s_xpu3_kernels["old"].insert(phi::DataType::UINT8);
          return s_xpu3_kernels;
        }
    """
    expected = """named float16, named bfloat16, macro int32, macro int64, old float32, old uint8,
        fft complex64 if defined(WITH_FFT), fft bool, replaced int8"""
    assert listed(here("ops.cc", text)) == {f"xpu3 {each.strip()}" for each in expected.split(",")}


@pytest.mark.parametrize(
    ("text", "line", "cause"),
    [
        ("\nPD_REGISTER_KERNEL(a, CPU, L, F,\n float, Odd) {}", 3, 'unknown type "Odd"'),
        ("\nPD_REGISTER_KERNEL(a, CPU, L, F, float", 2, "never closed"),
        ("PD_REGISTER_KERNEL(a, CPU, L, F) {}", 1, "names no type"),
        ("\n\nPD_REGISTER_MY_KERNEL(a)", 3, "no definition of the macro"),
        ("\nREGISTER_OP_CPU_KERNEL(a, ops::K);", 2, "unknown type"),
        ("#if A\nPD_REGISTER_KERNEL(a, CPU, L, F, int) {}", 1, "no #endif"),
        ('XPUOpMap m{\n{"a", XPUKernelSet({FLOAT33})}};', 2, '"FLOAT33" is no dtype'),
        ('XPUOpMap m{\n{"a", kOther}};', 2, "kOther"),
        ('XPUOpMap m{{"a", {BOOL}},\nENTRY("b")};', 2, "not an entry"),
        ('XPUOpMap m{\n{"a", {BOOL}},', 1, "never closed"),
        ('XPUOpMap m{{"a", {BOOL}}};\nm.erase("a");', 2, "cannot follow"),
        ('XPUOpMap m{{"a", {BOOL}}};\nadd_more(&m);', 2, "cannot follow"),
        ("XPUOpMap m;\nfor (auto n : names) m[n] = {BOOL};", 2, "cannot follow"),
        ("PD_REGISTER_KERNEL" + "(" * 5000, 1, "nested"),
        ("#if A\n" * 5000 + "PD_REGISTER_KERNEL", 65, "nested"),
        (
            "#define A0 PD_REGISTER_KERNEL\n"
            + "".join(f"#define A{n + 1} " + f"A{n} " * 200 + "\n" for n in range(9))
            + "A9",
            11,
            "without measure",
        ),
    ],
    ids=lambda value: str(value)[:20],
)
def test_what_cannot_be_read_is_named_with_its_line(here, text, line, cause):
    unread = sources.read([here("k.cc", text)]).unread
    assert any(each.place == f"k.cc:{line}" and cause in each.cause for each in unread), unread


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("c.toml", '[ops]\nexp = ["float32"]\nabs = ["flaot32"]', "c.toml:3: unknown dtype"),
        ("c.toml", "[ops]\nexp = true", "c.toml:2: .* a list"),
        ("c.toml", '[opps]\nexp = ["float32"]', r"(?s)c.toml:1: .*a table \[ops\]"),
        ("c.toml", 'ops = ["exp"]', "must be a table"),
        ("c.toml", 'chipp = "x"\n[ops]\nexp = ["float32"]', "unknown key"),
        ("c.toml", 'chipp = "x"\nexp = ["float32"]', "c.toml:1: unknown dtype"),
        ("c.toml", "[ops]\n", "holds no claim"),
        ("k.cc", "int main() {}", "holds no claim"),
        ("k.txt", "", "holds no claim"),
    ],
)
def test_bad_source(here, name, text, message):
    with pytest.raises(UsageError, match=message):
        sources.read([here(name, text)])


def test_file_as_windows_saves_it(here):
    text = "#define R(n) \\\n PD_REGISTER_KERNEL(n, CPU, L, F, int) {}\n#if 1\nR(a)\n#endif\n// "
    saved = text.replace("\n", "\r\n").encode("utf-8-sig") + "算子".encode("gbk")
    Path("算 子.cc").write_bytes(saved)
    assert registered("算 子.cc") == {"cpu a int32"}
    Path("wide.cc").write_text(text, encoding="utf-16")
    with pytest.raises(UsageError, match="not UTF-8"):
        sources.read(["wide.cc"])


CONDITIONS = st.sampled_from(
    ["defined(A)", "!defined B", "V >= 2 && defined(A)", "defined(B) || V == 1", "0", "!(V < 3)"]
)
TYPES = {"int": "int32", "float": "float32", "double": "float64", "bool": "bool"}
BLOCKS = st.recursive(
    st.sampled_from([f"{name},\n" for name in TYPES] + ["/* int, */\n", "// bool,\n"]),
    lambda inner: (
        st.builds("#if {}\n{}#elif {}\n{}#else\n{}#endif\n".format, *[CONDITIONS, inner] * 2, inner)
        | st.builds("#ifndef A\n{}#endif\n{}".format, inner, inner)
    ),
    max_leaves=7,
)


@pytest.mark.skipif(not shutil.which("cpp"), reason="needs the C preprocessor")
@settings(max_examples=25)
@given(BLOCKS, st.booleans(), st.booleans(), st.integers(0, 3))
def test_branches_are_those_that_cpp_takes(block, a, b, version):
    text = f"PD_REGISTER_KERNEL(k, CPU, L, F,\n{block}int8_t) {{}}\n"
    defines = ["A" if a else "!A", "B" if b else "!B", f"V={version}"]
    flags = [f"-U{each[1:]}" if each[0] == "!" else f"-D{each}" for each in defines]
    done = subprocess.run(["cpp", "-P", *flags], input=text, text=True, capture_output=True)
    kept = {TYPES[word] for word in re.findall(r"\w+", done.stdout) if word in TYPES}
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "k.cc").write_text(text)
        assert registered(folder, defines=defines) == {f"cpu k {each}" for each in {*kept, "int8"}}


PIECES = r"""PD_REGISTER_KERNEL( XPUOpMap m XPUKernelSet "a" ( ) { } [ ] , ; = . insert BOOL int CPU
    /* */ // " \ ## # ... __VA_ARGS__ M M( ~#if ~#else ~#elif ~#endif ~#define ~#undef ~ && !"""


@settings(max_examples=150)
@given(st.lists(st.sampled_from(PIECES.split()), max_size=30))
def test_any_text_is_read_or_refused(words):
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "k.cc").write_text(" ".join(words).replace("~", "\n"))
        try:
            found = sources.read([folder])
        except UsageError:
            return
    assert found.unread or found.lists or found.registrations
