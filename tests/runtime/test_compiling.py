"""What a source string may hold, headers that change, and a cache that cannot be used."""

import math
import os
from importlib.util import find_spec

import numpy as np
import pytest

import gpulib
from gpulib.runtime import compiler
from gpulib.runtime.cache import cache_path, read_cached, write_cached
from gpulib.runtime.compilers.nvrtc import STANDARD_HEADERS
from gpulib.runtime.loading import CompileWarning


def evaluate(preamble, *expressions, options=()):
    stores = "".join(f"out[{i}] = {text};" for i, text in enumerate(expressions))
    kernel = gpulib.Kernel(f"{preamble}\n__global__ void k(double* out) {{{stores}}}", "k", options)
    out = gpulib.zeros(len(expressions), "float64")
    kernel(1, 1, (out,))
    return out.tolist()


@pytest.mark.parametrize(
    ("preamble", "options"),
    [
        ('#include "value.h"', ["-I{}"]),
        ("#include <value.h>", ["--include-path={}"]),
        ("#include <value.h>", ["-I ."]),
        ("#include <{}/value.h>", []),
        ('  #  include /* here */ \\\n "{}/value.h"', []),
        ("", ["-include", "{}/value.h"]),
        ("", ["--pre-include={}/value.h"]),
        ('#include "inner/outer.h"', ["-I{}"]),
        ('#define NAME "{}/value.h"\n#include NAME', []),
        ("#include NAME", ["-DNAME=<value.h>", "-I{}"]),
    ],
)
def test_an_edited_header_is_compiled_again(tmp_path, monkeypatch, preamble, options):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "inner").mkdir()
    (tmp_path / "inner" / "outer.h").write_text('#include "../value.h"')
    options = [option.format(tmp_path) for option in options]
    for value in (1, 2):
        (tmp_path / "value.h").write_text(f"#define VALUE {value}")
        os.utime(tmp_path / "value.h", (0, 0))  # neither its size nor its time tells
        assert evaluate(preamble.format(tmp_path), "VALUE", options=options) == [value]


def test_a_new_header_that_hides_another_is_noticed(tmp_path):
    options = [f"-I{tmp_path / 'first'}", f"-I{tmp_path / 'second'}"]
    for folder, value in (("second", 1), ("first", 2)):
        (tmp_path / folder).mkdir()
        (tmp_path / folder / "value.h").write_text(f"#define VALUE {value}")
        assert evaluate("#include <value.h>", "VALUE", options=options) == [value]


def test_the_users_header_wins_over_gpulibs_of_the_same_name(tmp_path):
    (tmp_path / "layout.cuh").write_text("#define VALUE 3")
    assert evaluate('#include "layout.cuh"', "VALUE", options=[f"-I{tmp_path}"]) == [3]


def test_an_unchanged_header_costs_no_compile(tmp_path, monkeypatch):
    (tmp_path / "value.h").write_text("#define VALUE 1")
    arguments = "#include <value.h>\n__global__ void k() {}", "k", "compute_80", (f"-I{tmp_path}",)
    first = compiler.compile_kernel(*arguments)
    monkeypatch.delattr(compiler, "_run_compiler")
    assert compiler.compile_kernel(*arguments) == first


def test_functions_need_no_annotation():
    preamble = """
    float twice(float x) { return 2 * x; }
    constexpr int three() { return 3; }
    struct Box { int side; Box(int n) : side(n) {} };
    """
    assert evaluate(preamble, "twice(three())", "Box(4).side") == [6, 4]


@pytest.mark.skipif(find_spec("cupy") is None, reason="needs CuPy's headers")
def test_cupys_headers_are_found():
    assert evaluate('#include "cupy/complex.cuh"', "abs(complex<float>(3, 4))") == [5]


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("libcudacxx", ["before", "after"])
def test_the_standard_headers(libcudacxx):
    headers = sorted(name for name in os.listdir(STANDARD_HEADERS) if name != "cupy")
    headers.insert(0 if libcudacxx == "before" else len(headers), "cuda/std/cmath")
    expected = {
        "sizeof(uint64_t) + sizeof(std::int16_t) + sizeof(std::size_t)": 18,
        "UINT32_MAX": 2**32 - 1,
        "INT_MIN": -(2**31),
        "-INFINITY": -math.inf,
        "std::isnan(NAN)": 1,
        "std::sqrt(2.25f) + std::abs(-1)": 2.5,
        "M_PI": math.pi,
        "M_SQRT1_2": math.sqrt(0.5),
        "M_LN10": math.log(10),
        "FLT_MAX": np.finfo("f4").max,
        "FLT_EPSILON": np.finfo("f4").eps,
        "DBL_MIN": np.finfo("f8").tiny,
        "std::numeric_limits<short>::max()": 32767,
        "(std::is_same<int32_t, int>::value)": 1,
        '(assert(out), std::printf(""), out == NULL)': 0,
    }
    preamble = "".join(f"#include <{name}>\n" for name in headers)
    assert dict(zip(expected, evaluate(preamble, *expected), strict=True)) == expected


def test_the_c_headers_need_no_newer_cpp():
    preamble = """
    #include <cmath>
    #include <cstddef>
    #include <cstdint>
    #include <climits>
    constexpr float LOW = -INFINITY;
    __device__ float nans = NAN;
    struct Pair { int8_t a; int64_t b; };
    """
    expressions = "LOW", "isnan(nans)", "HUGE_VAL", "offsetof(Pair, b)", "LLONG_MIN", "INT16_MIN"
    expected = [-math.inf, 1, math.inf, 8, -(2**63), -(2**15)]
    assert evaluate(preamble, *expressions, options=["-std=c++11"]) == expected


def test_the_compilers_warnings_are_shown_even_from_the_cache():
    source = "__global__ void careless(int* x) {\n int unset; *x = unset; }"
    for make in (lambda: gpulib.Kernel(source, "careless"), lambda: gpulib.Module(source)) * 2:
        with pytest.warns(CompileWarning, match=r'cu\(2\).*"unset" is used before') as shown:
            make().compile()
        assert shown[0].filename == __file__


@pytest.mark.parametrize("cache", ["/proc/read-only", "/dev/null"])
def test_a_cache_that_cannot_be_written(monkeypatch, cache):
    monkeypatch.setenv("GPULIB_CACHE", cache)
    assert evaluate(f"// {cache}", "1") == [1]


@pytest.mark.parametrize("damage", [b"", b"{}", bytes(100)])
def test_a_damaged_entry_counts_as_missing(tmp_path, monkeypatch, damage):
    monkeypatch.setenv("GPULIB_CACHE", str(tmp_path))
    path = cache_path("section", "key")
    write_cached(path, b"kept")
    assert read_cached(path) == b"kept"
    path.write_bytes(damage)
    assert read_cached(path) is None
