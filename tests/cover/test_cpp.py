"""Lines of C++ on which the data is silent."""

import pytest

from opvet.cover.source.cpp import Outline

KERNELS = """\
    __device__ float twice(float x) {
      return 2 * x;
    }
    template <class T>
    __global__ void __launch_bounds__(256) scale(T* x) {
      x[0] = twice(x[0]);
    }
"""


@pytest.mark.parametrize(
    "text",
    [
        '#include "a.h"\n#define RUN(x) \\\n  do { x(); } while (0)\n',
        "namespace a::b {\ninline namespace v1 {\nint f(int x = 3);\n}\n}\n",
        'extern "C" {\nvoid f(void);\nextern int (*hook)(int);\n}\nextern "C" int g();\n',
        "template <class T, class F = std::function<void(T)>>\n"
        "class API(x) A : public B<decltype(f())> {\n"
        " public:\n  A() = default;\n  virtual ~A() {}\n  virtual int f(X x = {}) const = 0;\n"
        "  NO_COPY(A);\n private:\n  int n_{0};\n  std::function<void(int)> g_{};\n};\n",
        "enum class Kind : int { kA = BIT(1), kB };\ntypedef struct { int x; } point;\n",
        "struct alignas(16) V { float x[4]; };\nconst int table[SIZE(2)] = {1, 2};\nint n = 3;\n",
        'using F = void (*)(int);\nstatic_assert(sizeof(int) == 4, "{");\n'
        "constexpr int k = f(2);\n",
        "const char* s = R\"x(void f() { g(); }\n)\")x\";\nconst char c = '{';\nint n = 1'000;\n",
        "WARNINGS_PUSH(4251)\n[[nodiscard]] API std::vector<int> f();\nDECLARE_bool(x);\nPOP()\n",
        "std::ostream& operator<<(std::ostream&, const A&);\nA::A() = default;\n",
        "template class Foo<int>;\n__attribute__((cold)) void f();\n"
        "const auto kDims = std::array{1};\n",
    ],
)
def test_declarations_hold_no_code(text):
    outline = Outline(text.encode())
    assert (outline.functions, outline.statements(whole=True, header=False)) == ([], set())


@pytest.mark.parametrize(
    "head",
    [
        "int f() {",
        "struct s *make(struct t *x) {",
        "template <class T> auto A<T>::f() const noexcept -> std::vector<T> {",
        "A::A(int x) : a_{x}, b_(x), c_{} {",
        "bool operator<(const A& a, const A& b) {",
        "A& A::operator=(const A& other) {",
        "void f(X x = {}, enum Kind k = kA) try {",
        "TEST_OP(relu, float) {",
        "auto f = [] {",
        'Registrar r("x", [](int x) mutable {',
        "namespace a { class B { public: int f() override {",
        "template <class T> void f(T x) requires is_small<T> {",
    ],
)
def test_function_bodies_are_found(head):
    outline = Outline(f'int before;\n{head}\n  if (x) {{ g("}}"); }}\n}}\nint after;\n'.encode())
    assert [function.lines for function in outline.functions] == [range(2, 5)]


@pytest.mark.parametrize(
    "text",
    ["int x = compute();", "REGISTER_OP(relu);", 'static Flag f("x");', "A::A() : x_(f()) {}"],
)
def test_code_outside_any_body_needs_data(work, text):
    work.start({"b.cc": work.code(2)})
    work.commit({"a.cc": text + "\n"})
    assert work.gate(work.trace({"b.cc": {2: 1}})).counts == (1, 0, {"a.cc": [1]})


def test_change_to_any_line_of_a_statement_needs_it_to_run(work):
    source = "void f() {\n  g(1,\n    2,\n    3);\n  int unused;\n}\n"
    work.start({"a.cc": source})
    work.commit({"a.cc": source.replace("3", "4").replace("unused", "spare")})
    assert work.gate(work.trace({"a.cc": {1: 1, 2: 0}})).counts == (1, 0, {"a.cc": [2]})


@pytest.mark.parametrize("name", ["k.cu", "k.hip", "k.cuh", "k.cu.h"])
def test_device_code_is_listed_as_not_measurable_and_is_no_pass(work, name):
    work.start({"a.cc": work.code(2)})
    work.commit({name: KERNELS})
    answer = work.gate(work.trace({"a.cc": {2: 1}}))
    assert (answer.code, answer.statuses) == (5, {"default/cpp": "unsupported"})
    assert f"{name}:1-2,5-6: not measurable: GPU device code" in answer.output
    assert "the only code that changed runs on a device" in answer.output


@pytest.mark.parametrize(
    "code",
    [
        "#ifdef XPU\nint g() { return 1; }\n#endif\n",
        "constexpr int g() { return 1; }\n",
        "HOSTDEVICE int g() { return 1; }\n",
    ],
)
def test_code_that_another_build_could_measure_is_no_pass_until_approved(work, code):
    work.start({"a.cc": work.code(2), "opvet.toml": '[cover]\nowners = ["ada"]\n'})
    work.commit({"a.cc": work.code(2) + code, "k.cu": KERNELS})
    data = work.trace({"a.cc": {2: 1}})
    answer = work.gate(data, "--min", "0")
    assert (answer.code, answer.statuses) == (5, {"default/cpp": "unsupported"})
    assert "run this code, or get approval from ada" in answer.output
    answer = work.gate(data, "--approved-by", "ada")
    assert (answer.code, answer.statuses) == (0, {"default/cpp": "known"})


def test_device_lambda_and_code_for_both_sides(work):
    work.start()
    source = """\
        __host__ __device__ int both(int x) {
          return x;
        }
        void launch(float* x) {
          each([=] __device__(int i) {
            x[i] = 0;
          });
        }
    """
    work.commit({"k.cu": source})
    answer = work.gate(work.trace({"k.cu": {1: 0, 2: 0, 4: 1, 5: 1}}))
    assert answer.counts == (4, 2, {"k.cu": [1, 2]})
    assert answer.details["not_measurable"] == {"k.cu": [6]}


def test_host_code_beside_device_code_is_gated(work):
    work.start({"a.cc": work.code(2)})
    host = "    void launch(float* x) {\n      scale<<<1, 1>>>(x);\n    }\n"
    work.commit({"k.cu": KERNELS + host})
    assert work.gate(work.trace({"a.cc": {2: 1}})).counts == (2, 0, {"k.cu": [8, 9]})
    answer = work.gate(work.trace({"k.cu": {5: 0, 7: 0, 8: 1, 9: 1}}))
    assert (answer.code, answer.counts) == (0, (2, 2, {}))
    assert answer.details["not_measurable"] == {"k.cu": [1, 2, 5, 6]}
