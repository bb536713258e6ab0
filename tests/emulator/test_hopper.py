"""Hopper's instructions: right results, and each of their mistakes beside its correct twin.

The expected values here are NumPy's, by the PTX manual. `array/gemm/test_hopper_emulated.py` and
`adapters/suites/test_triton_hopper.py` run code that is known to be right on the card.
"""

from pathlib import Path

import numpy as np
import pytest

import gpulib
from gpulib.adapters.cudart.program import run_main
from gpulib.emulator.footprint import Footprint
from gpulib.emulator.tensor_map import TensorMap
from gpulib.runtime.compilers import ptxas

pytestmark = pytest.mark.usefixtures("h100")
SOURCE = Path(__file__).with_name("hopper.cu").read_text()
MAP = np.dtype([("bytes", "i1", 128)])

# The kernel, the kind, words of the message, and words of the line that is named.
MISTAKES = {
    "NO_WAIT": ("doubled", "race", "TMA copy at line .* may still be filling", "2 * tile"),
    "TOO_FEW_BYTES": ("doubled", "race", "brought 256 bytes more than expect_tx", "2 * tile"),
    "TOO_MANY_BYTES": ("doubled", "deadlock", "announced 16 bytes more", "WAIT"),
    "TOO_MANY_ARRIVALS": ("doubled", "deadlock", "lacks 1 of 2 arrivals", "WAIT"),
    "MISALIGNED": ("doubled", "misaligned_address", "source that is not aligned", "LOAD"),
    "OVERRUN": ("doubled", "illegal_address", "256 bytes .*16 bytes past the end of `x`", "LOAD"),
    "NO_FENCE": ("doubled", "race", "no fence.proxy.async", "bulk_group"),
    "NO_STORE_WAIT": ("doubled", "race", "may still be reading.*wait_group.read", "out[t]"),
    "UNWRITTEN": ("doubled", "uninitialized_read", "byte 280 of `out`", "bulk_group"),
    "REFILLED_EARLY": ("fetched", "race", "TMA copy wrote .* read at .*no barrier", "memcpy_async"),
    "NO_FENCE_FOR_WGMMA": ("product", "race", "wgmma read .*no fence.proxy.async", "mma_async"),
    "NO_BARRIER": ("product", "race", "wgmma read .*no barrier", "mma_async"),
    "REUSED_EARLY": ("product", "race", "wgmma at line .* may still be reading", "left[place"),
    "SUM_READ_EARLY": ("product", "race", "read a sum that the wgmma", "c[t] = d[0]"),
    "TILE_UNWRITTEN": ("product", "uninitialized_read", "byte 130 of `right`", "mma_async"),
    "THREE_WARPS": ("product", "partial_warp", "all 128 threads.*96", "mma_async"),
    "NOT_STARTED": ("swapped", "race", "may not have started", "= x[own]"),
    "NO_CLUSTER_SYNC": ("swapped", "race", "`row`.* of block .* no barrier", "y[other]"),
    "ENDS_EARLY": ("swapped", "race", "`row`.* of block .*may have ended", "y[other]"),
    "NO_SUCH_RANK": ("swapped", "illegal_address", "outside every shared", "= x[own]"),
    "BOX_MISALIGNED": ("box", "misaligned_address", "not aligned to 128", "bulk.tensor"),
    "MAP_COPIED": ("box", "illegal_address", "__grid_constant__", "bulk.tensor"),
}


def kernel(name, mistake=None):
    """Only that kernel is compiled, and the libraries' headers only for those that use them."""
    head, *parts = SOURCE.split("\n\n// ")
    (code,) = (part for part in parts if f" {name}(" in part)
    for header, word in (("<cooperative_groups.h>", "cg::"), ("<cuda/barrier>", "cuda::")):
        head = head if word in code else head.replace(f"#include {header}", "")
    flags = [f"-D{each}={int(each == mistake)}" for each in MISTAKES]
    source = f"namespace cooperative_groups {{}}\n{head}\n// {code}"
    return gpulib.Kernel(source, name, ("-arch=compute_90a", "-w", *flags))


def box_of(array, corner, box, mistake=None, **options):
    x, y = gpulib.asarray(array), gpulib.empty(box[0] * box[1], "int32")
    sizes = array.shape[::-1], array.strides[:1], box, [1, 1]
    packed = np.frombuffer(TensorMap(x.ptr, "u32", *sizes, **options).packed(), MAP)[0]
    kernel("box", mistake)(1, 64, (packed, *corner, 4 * y.size, y))
    return y.get().reshape(box[::-1])


def run(name, mistake=None):
    """What the kernel gave, and what it should have."""
    draw = np.random.default_rng(0)
    if name == "box":
        array = draw.integers(1, 99, (8, 8), "int32")
        return box_of(array, (0, 0), (8, 8), mistake), array
    if name == "product":
        a, b = (draw.integers(-9, 9, (rows, 32)).astype("float16") for rows in (64, 8))
        c, operands = gpulib.empty((64, 8), "float32"), (x.view("int16") for x in (a, b))
        kernel(name, mistake)(1, 128, (*map(gpulib.asarray, operands), c))
        return c.get(), a.astype("f4") @ b.astype("f4").T
    blocks = 4 if name == "swapped" else 1
    x = draw.standard_normal(128 * max(blocks, 2), "float32")
    y = gpulib.empty(len(x), "float32")
    kernel(name, mistake)(blocks, 128, (gpulib.asarray(x), y))
    return y.get(), x.reshape(2, 2, -1).sum(1).repeat(2, 0).ravel() if blocks > 1 else 2 * x


@pytest.mark.parametrize("name", ["doubled", "fetched", "product", "swapped", "box"])
@pytest.mark.parametrize("order", [None, 1])
def test_the_correct_kernel_is_clean_and_right(name, order, h100):
    h100.begin(gpulib.faults.check_options(order=order))
    np.testing.assert_array_equal(*run(name))
    assert not h100.checked().warnings


@pytest.mark.parametrize("mistake", MISTAKES)
def test_a_mistake_is_named(mistake):
    name, kind, words, line = MISTAKES[mistake]
    with pytest.raises(gpulib.DeviceError, match=words) as caught:
        run(name, mistake)
    fault = caught.value.fault
    assert (fault.kind, fault.kernel) == (kind, name) and line in fault.cuda_line.text


@pytest.mark.parametrize("swizzle", [0, 32, 64, 128])
def test_a_box_is_swizzled_and_has_zeros_outside_the_array(swizzle):
    array, width = np.arange(1, 401, dtype="int32").reshape(10, 40), swizzle // 4 or 12
    found = box_of(array, (36, -2), (width, 16), swizzle=swizzle)
    chunks = np.pad(array, ((2, 4), (0, 32)))[:, 36 : 36 + width].reshape(-1, 4)
    number = np.arange(len(chunks))
    moved = number ^ number // 8 % max(swizzle // 16, 1)
    np.testing.assert_array_equal(found.reshape(-1, 4)[moved], chunks)


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"address": 8}, "8 bytes past a multiple of 16"),
        ({"strides": [100]}, "stride of 100 bytes"),
        ({"box": [3, 8]}, "row of its box has 12 bytes"),
        ({"box": [8, 300]}, "from 1 to 256"),
        ({"box": [16, 8], "swizzle": 32}, "more than the swizzle's 32"),
    ],
)
def test_a_tensor_map_must_keep_its_rules(changes, words):
    with pytest.raises(ValueError, match=words):
        TensorMap(0, "f32", [32, 8], [128], [8, 8], [1, 1])._replace(**changes).packed()


def test_the_drivers_encoder_is_served_and_says_why_it_refuses():
    def encode(stride):
        from cuda.bindings import driver as d

        wide, narrow = d.cuuint64_t, d.cuuint32_t
        sizes = [wide(32), wide(8)], [wide(stride)], [narrow(8)] * 2, [narrow(1)] * 2
        kind = d.CUtensorMapDataType.CU_TENSOR_MAP_DATA_TYPE_FLOAT32
        return d.cuTensorMapEncodeTiled(kind, 2, 1024, *sizes, 0, 0, 0, 0)[0].name

    outcome = gpulib.isolate(lambda: (encode(128), encode(132)), backend="cpu", gpu="h100")
    assert outcome.value == ("CUDA_SUCCESS", "CUDA_ERROR_INVALID_VALUE"), outcome
    assert "stride of 132 bytes" in outcome.warnings[0].message


def test_a_launchs_footprint_has_its_bulk_copies(h100):
    footprint = Footprint()
    with h100.observing(lambda launch: [footprint]):
        run("doubled")
    found = {(each.writes, each.place[1] - each.place[0]) for each in footprint.touched}
    assert found == {(False, 1024), (True, 1024)}


def test_a_grid_must_be_whole_clusters():
    x = gpulib.zeros(512, "float32")
    kernel("swapped")(3, 128, (x, x))
    with pytest.raises(gpulib.DeviceError, match="no whole number of clusters"):
        gpulib.synchronize()


def test_a_nan_is_followed_through_wgmma(h100):
    h100.begin(gpulib.faults.check_options(nan=True))
    a, b = np.ones((64, 32), "float16"), np.zeros((8, 32), "float16")
    a[37, 20] = np.inf
    operands = (gpulib.asarray(x.view("int16")) for x in (a, b))
    kernel("product")(1, 128, (*operands, gpulib.empty(512, "float32")))
    with pytest.raises(gpulib.DeviceError, match="inf in its row, 0 in its column") as caught:
        gpulib.synchronize()
    assert caught.value.fault.thread == (84, 0, 0)


def test_a_cpp_program_makes_tensor_maps_and_clusters(capfd):
    if not ptxas.find_ptxas() or "triton" in ptxas.find_ptxas():
        pytest.skip("needs nvcc")
    path = str(Path(__file__).with_name("hopper_program.cu"))
    outcome = gpulib.isolate(run_main, path, ["program"], backend="cpu", gpu="h100", timeout=300)
    gpulib.expect(outcome, None)
    assert (outcome.value, outcome.launches) == (0, 2) and "2510" in capfd.readouterr().out
