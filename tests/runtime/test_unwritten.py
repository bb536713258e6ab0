"""Output that nothing wrote comes to the host as poison, with a warning that names it."""

import pickle

import numpy as np
import pytest

import gpulib
from gpulib.runtime.backend import get_backend
from gpulib.runtime.backends.verdict import FaultWarning

pytestmark = [
    pytest.mark.skipif(gpulib.backend_name() != "cpu", reason="needs the cpu back end"),
    pytest.mark.filterwarnings("error"),
]


@pytest.fixture(autouse=True)
def no_tally(monkeypatch):
    monkeypatch.setattr(get_backend(), "_warnings", None)
    yield
    get_backend().reset()


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64", "int32"])
def test_the_warning_names_the_array_its_line_and_the_first_index(dtype):
    scores = gpulib.empty((3, 4), dtype)
    scores[:2] = scores[2, 0] = 0
    with pytest.warns(FaultWarning) as shown:
        host = scores.get()
    text = str(shown[0].message)
    line = test_the_warning_names_the_array_its_line_and_the_first_index.__code__.co_firstlineno + 2
    assert f"`scores` ({dtype}[3, 4], allocated at {__file__}:{line})" in text
    assert "3 of its 12 elements. The first is [2, 1]." in text
    assert not host.ravel()[:9].any()
    assert not (abs(host[2, 1:].astype(float)) < 1e9).any()


def test_a_view_warns_only_of_its_own_elements():
    x = gpulib.empty((4, 2), "float32")
    x[:, 0] = 1
    assert x[::-1, 0].tolist() == [1] * 4
    assert x[:0].tolist() == []
    with pytest.warns(FaultWarning, match=r"a view of `x` \(float32\[2, 4\].* first is \[1, 0\]"):
        assert np.isnan(x.T.get()).tolist() == [[False] * 4, [True] * 4]


def test_pickling_is_silent_and_the_copy_still_knows():
    original = gpulib.empty(4, "float32")
    original[:3] = 1
    copy = pickle.loads(pickle.dumps(original))
    assert copy[:3].tolist() == [1, 1, 1]
    for _ in ("on the host", "on the device"):
        with pytest.warns(FaultWarning, match=rf"`copy` .* at {__file__}.* first is \[3\]"):
            assert np.isnan(copy.get()[3])
        copy[0] = 2


def test_a_structs_padding_is_no_alarm():
    source = """struct Body { char tag; double mass; };
    __global__ void make(Body* all) { all[threadIdx.x].tag = 1; all[threadIdx.x].mass = 2; }"""
    bodies = gpulib.empty(3 * 16, "uint8")
    gpulib.Kernel(source, "make")(1, 2, (bodies,))
    assert bodies[:32].get().view("f8")[1::2].tolist() == [2, 2]
    with pytest.warns(FaultWarning, match=r"first is \[32\]"):
        bodies.get()


def test_a_read_in_gpulibs_own_kernel_names_the_users_array():
    totals = gpulib.empty(8, "float32")
    totals[:5] = 1
    with pytest.raises(gpulib.DeviceError) as raised:
        (totals + 1).get()
    fault = raised.value.fault
    assert (fault.kind, fault.argument) == ("uninitialized_read", "totals")
    assert f"`totals` (float32[8], allocated at {__file__}:" in fault.message


def launch(body, *args, parameters="T* x, T* y", element="int"):
    source = (
        f"typedef {element} T;\n__global__ void k({parameters}) {{ int t = threadIdx.x; {body} }}"
    )
    gpulib.Kernel(source, "k")(1, 32, args)
    gpulib.synchronize()


@pytest.mark.parametrize(("element", "dtype"), [("float", "f4"), ("short", "i2"), ("bool", "?")])
@pytest.mark.parametrize(
    "copy",
    [
        "y[t] = x[31 - t];",
        "__shared__ T s[32]; s[t] = x[t]; __syncthreads(); y[t] = s[31 - t];",
    ],
)
def test_a_copy_carries_the_state_and_the_use_is_the_fault(copy, element, dtype):
    x, y = gpulib.empty(32, dtype), gpulib.zeros(32, dtype)
    x[:29] = 1
    launch(copy, x, y, element=element)
    assert y[3:].tolist() == [1] * 29
    with pytest.warns(FaultWarning, match="nothing wrote 3 of its 32"):
        y.get()
    with pytest.raises(gpulib.DeviceError, match="`y`.* never written, and a branch"):
        launch("if (y[t]) x[t] = 0;", x, y, element=element)


@pytest.mark.parametrize(("element", "dtype"), [("float", "f4"), ("int", "i4"), ("char", "i1")])
@pytest.mark.parametrize("filled", ["s[t] = x[t];", "s[2 * t] = x[t];"])
def test_shared_memory_that_the_kernel_missed_is_a_fault_in_any_type(filled, element, dtype):
    body = f"__shared__ T s[64]; {filled} __syncthreads();"
    body += "y[2 * t] = s[2 * t]; y[2 * t + 1] = s[2 * t + 1];"
    with pytest.raises(gpulib.DeviceError, match="`s`.* never written, and a result"):
        launch(body, gpulib.zeros(64, dtype), gpulib.zeros(64, dtype), element=element)


def test_one_missed_element_of_dynamic_shared_memory_is_a_fault():
    source = """__global__ void k(float* y) {
      extern __shared__ float s[];
      if (threadIdx.x != 5) s[threadIdx.x] = 1;
      __syncthreads();
      y[threadIdx.x] = s[31 - threadIdx.x];
    }"""
    gpulib.Kernel(source, "k")(1, 32, (gpulib.zeros(32, "f4"),), shared_mem=128)
    with pytest.raises(gpulib.DeviceError, match="thread 26"):
        gpulib.synchronize()


@pytest.mark.parametrize(
    ("members", "setting", "pointee", "dtype"),
    [
        ("int key; float unset;", "", "T", "u1"),
        ("int key; double value;", "s[t].value = 1;", "int", "i4"),  # padding, behind a cast
    ],
)
def test_a_struct_with_gaps_may_leave_shared_memory(members, setting, pointee, dtype):
    body = f"__shared__ T s[32]; s[t].key = t; {setting} __syncthreads(); ((T*)y)[t] = s[31 - t];"
    y = gpulib.zeros(512, dtype)
    launch(body, y, parameters=f"{pointee}* y", element=f"struct {{ {members} }}")
    assert y[:1].tolist() == [31]
