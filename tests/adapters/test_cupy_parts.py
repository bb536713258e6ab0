"""The parts of the CuPy stand-in that a suite for the real library cannot cover."""

import linecache
import pickle

import numpy as np
import pytest
from IPython.core.inputtransformer2 import TransformerManager

import gpulib
from gpulib.adapters.cupy import raw
from gpulib.adapters.cupy.arguments import ArgumentMismatch
from gpulib.adapters.cupy.creation import asarray, empty
from gpulib.adapters.cupy.elementwise import ElementwiseKernel
from gpulib.adapters.cupy.numerics import flushed
from gpulib.adapters.cupy.raw import RawKernel, RawModule
from gpulib.adapters.memory import emulator
from gpulib.adapters.origins import calling_sites, find_origins

pytestmark = pytest.mark.skipif(gpulib.backend_name() != "cpu", reason="needs the cpu back end")

TYPES = {
    "int": "int",
    "unsigned": "unsigned",
    "wide": "long long",
    "float": "float",
    "double": "double",
    "floats": "float*",
    "ints": "int*",
    "bytes": "char*",
    "vectors": "float4*",
    "pair": "Pair",
    "pairs": "Pair*",
}
CODE = "struct Pair { char tag; float value; };" + "".join(
    f'extern "C" __global__ void take_{name}({ctype} x) {{}}' for name, ctype in TYPES.items()
)
MEMBERS = [("tag", "i1"), ("value", "f4")]
ALIGNED, PACKED = np.dtype(MEMBERS, align=True), np.dtype(MEMBERS)


@pytest.fixture(autouse=True)
def no_fault_left_behind():
    yield
    emulator().reset()


def take(name, *values):
    values = [asarray(v) if isinstance(v, np.ndarray) and v.ndim else v for v in values]
    RawModule(code=CODE).get_function(f"take_{name}")((1,), (1,), values)


@pytest.mark.parametrize(
    "name, value",
    [
        ("int", 64),
        ("int", True),
        ("unsigned", -1),
        ("wide", np.int32(5)),
        ("wide", np.ones(4)),
        ("float", 0),
        ("double", 2.0),
        ("floats", None),
        ("floats", np.ones((4, 4), "c8")),
        ("ints", np.ones(4, "u4")),
        ("bytes", np.ones(4)),
        ("vectors", np.ones(4, "f4")),
        ("pair", np.zeros((), ALIGNED)),
        ("pairs", np.zeros(2, ALIGNED)),
    ],
)
def test_what_keeps_its_meaning_passes(name, value):
    launches = emulator().checked().launches
    take(name, value)
    assert emulator().checked().launches == launches + 1


@pytest.mark.parametrize(
    "name, value, reason",
    [
        ("float", 2.0, "would read it as 0.0. Pass numpy.float32"),
        ("float", 2, "would read it as 2.8"),
        ("double", np.float32(2), "would read it as 5.3"),
        ("int", 2**33 + 5, "would read it as 5. It does not fit"),
        ("int", 3.0, "would read it as 0"),
        ("wide", np.int32(-5), "would read it as 4294967291"),
        ("int", np.ones(1, "i4"), "would read its address"),
        ("floats", np.ones(4), "array of float64"),
        ("ints", np.arange(4), "array of int64"),
        ("ints", np.ones(4, "f4"), "array of float32"),
        ("floats", 1.5, "Pass an array"),
        ("pair", np.zeros((), PACKED), "another layout"),
        ("pairs", np.zeros(2, PACKED), "another layout"),
    ],
)
def test_what_changes_its_meaning_is_reported(name, value, reason):
    with pytest.raises(ArgumentMismatch, match=reason) as caught:
        take(name, value)
    assert (caught.value.kernel, caught.value.argument) == (f"take_{name}", "x")


def test_a_sum_is_not_taken_for_an_address():
    with pytest.raises(ArgumentMismatch, match=r"would read its address. Pass x.item\(\)"):
        RawModule(code=CODE).get_function("take_wide")((1,), (1,), (asarray([1, 2]).sum(),))


def test_a_missing_argument_is_named():
    with pytest.raises(ArgumentMismatch, match="Missing: `int x`"):
        take("int")


def test_views_kernels_and_unwritten_elements_survive_pickling():
    whole = empty(8, "float32")
    whole[:6] = 1
    twice = ElementwiseKernel("T x", "T y", "y = 2 * x", "twice")
    whole, head, twice = pickle.loads(pickle.dumps((whole, whole[:4], twice)))
    twice(head, head)
    assert whole[:6].tolist() == [2, 2, 2, 2, 1, 1]
    twice(whole)
    fault = emulator().fault()
    assert fault.kind == "uninitialized_read" and fault.thread == (6, 0, 0)


def test_a_freed_array_is_noticed():
    kernel = RawKernel('extern "C" __global__ void poke(float* x) { *x = 1; }', "poke")
    kernel((1,), (1,), (asarray(np.ones(4, "f")).data.ptr,))
    assert "freed" in emulator().fault().message


def test_a_gpulib_kernel_takes_these_arrays():
    x = empty(2, "int32")
    gpulib.Kernel("__global__ void f(int* x) { x[threadIdx.x] = 7; }", "f")(1, 2, (x,))
    assert x.tolist() == [7, 7]


def origins_in(tmp_path, program):
    """The text at the origin of each line of the `code` that `program` gives to `find`."""
    path = tmp_path / "program.py"
    path.write_text(program)
    found = {}

    def find(code):
        origins = find_origins(code, calling_sites()[1:2])  # this file has the same texts
        found.update({code.split("\n")[n - 1].strip(): line for n, line in origins.items()})

    exec(compile(program, str(path), "exec"), {"find": find, "folder": tmp_path})
    return found


@pytest.mark.parametrize(
    "program, number",
    [
        ('find("""\nint first = 1;\nint second = 2;\n""")', 3),
        ('find("int first = 1;\\n"\n     "int second = 2;")', 2),
        ('n = 2\nfind(f"""\n{{ int first = 1;\nint second = {n};\n}}""")', 4),
        ('text = """\nint first = 1;\nint second = N;\n"""\nfind(text.replace("N", "2"))', 3),
        ('head = "int first = 1;\\n"\nbody = """\nint second = 2;\n"""\nfind(head + body)', 3),
        ('old = "int first = 0;\\nint second = 2;"\nfind("int first = 1;\\nint second = 2;")', 2),
        ('twin = "int second = 2;"\n\n\n\nfind("int second = 2;")', 5),
    ],
    ids=["plain", "joined", "formatted", "replaced", "added", "look-alike", "twin"],
)
def test_a_line_is_found_where_it_was_typed(tmp_path, program, number):
    line = origins_in(tmp_path, program)["int second = 2;"]
    assert (line.file, line.number) == (str(tmp_path / "program.py"), number)


def test_lines_are_looked_for_only_at_a_fault(monkeypatch):
    searches = []
    monkeypatch.setattr(raw, "find_origins", lambda *args: searches.append(args) or {})
    kernel = RawKernel('extern "C" __global__ void put(int* x) { x[threadIdx.x] = 1; }', "put")
    kernel((1,), (2,), (empty(2, "i4"),))
    emulator().synchronize()
    assert not searches
    with pytest.raises(gpulib.DeviceError):
        kernel((1,), (3,), (empty(2, "i4"),))
        emulator().synchronize()
    assert len(searches) == 1


def test_a_line_is_found_in_a_cuda_file(tmp_path):
    (tmp_path / "kernels.cu").write_text("// kernels\nfloat third = 3;\n")
    found = origins_in(tmp_path, 'find("#define N 1\\n" + (folder / "kernels.cu").read_text())')
    assert str(found["float third = 3;"]) == f"{tmp_path}/kernels.cu:2"


def test_a_line_is_found_in_the_file_that_a_cell_wrote(tmp_path, monkeypatch):
    code = "// kernels\nfloat third = 3;\n"
    (tmp_path / "kernels.cu").write_text(code)
    monkeypatch.chdir(tmp_path)
    cell = TransformerManager().transform_cell(f"%%writefile kernels.cu\n{code}")
    monkeypatch.setitem(linecache.cache, "<cell>", (len(cell), None, [cell], "<cell>"))
    assert str(find_origins(code, (("<cell>", 1),))[2]) == f"{tmp_path}/kernels.cu:2"


def test_generated_text_has_no_origin(tmp_path):
    assert origins_in(tmp_path, 'find(" ".join(map(str, range(4000, 4020))))') == {}


@pytest.mark.parametrize("sign", [0, 1 << 31])
@pytest.mark.parametrize("bits, kept", [(0, 0), (1, 0), (2**23 - 1, 0), (2**23, 2**23)])
def test_a_subnormal_is_flushed_far_into_an_array(sign, bits, kept):
    x = np.zeros(100_000, np.uint32)
    x[-1] = sign | bits
    assert flushed(x.view(np.float32)).view(np.uint32)[-1] == sign | kept
