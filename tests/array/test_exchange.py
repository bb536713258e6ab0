import gc

import numpy as np
import pytest
from array_cases import assert_same, sample

import gpulib

HOST = sample((4, 6), "float32")


def test_host_memory_is_not_shared():
    with pytest.raises(TypeError, match="Copy it with gpulib.asarray"):
        gpulib.from_dlpack(HOST)


def test_the_emulator_does_not_pass_for_a_gpu():
    if gpulib.backend_name() != "cpu":
        pytest.skip("needs the cpu back end")
    x = gpulib.asarray(HOST)
    assert not hasattr(x, "__cuda_array_interface__")
    with pytest.raises(BufferError, match="emulator's memory"):
        x.__dlpack__()


@pytest.mark.gpu
@pytest.mark.parametrize("memory", ["device", "unified"])
@pytest.mark.parametrize(
    ("library", "function"),
    [
        ("cupy", "asarray"),
        ("cupy", "from_dlpack"),
        ("torch", "from_dlpack"),
        ("torch", "as_tensor"),
    ],
)
def test_a_view_goes_out_and_comes_back_without_a_copy(library, function, memory):
    x = gpulib.asarray(HOST, memory=memory)[1:, ::2].T
    theirs = getattr(pytest.importorskip(library), function)(x)
    theirs += 1
    assert_same(x, HOST[1:, ::2].T + 1)
    for back in gpulib.from_dlpack(theirs), gpulib.asarray(theirs):
        assert (back.ptr, back.strides, back.memory) == (x.ptr, x.strides, memory)


@pytest.mark.gpu
@pytest.mark.parametrize("library", ["cupy", "torch"])
def test_a_view_keeps_its_memory_alive(library):
    lib = pytest.importorskip(library)
    theirs = lib.from_dlpack(gpulib.asarray(HOST))
    ours = gpulib.asarray(theirs * 2)
    gc.collect()
    overwriting = [(gpulib.zeros(HOST.shape, "float32"), theirs * 0) for _ in range(8)]
    assert theirs.tolist() == HOST.tolist()
    assert_same(ours + overwriting[0][0], HOST * 2)


@pytest.mark.gpu
def test_reversed_and_empty_cupy_views():
    import cupy

    theirs = cupy.asarray(HOST)
    assert_same(gpulib.asarray(theirs[::-1, ::-2]) + 0, HOST[::-1, ::-2])
    assert_same(gpulib.asarray(theirs[:0]) + 0, HOST[:0])
    assert cupy.from_dlpack(gpulib.empty((0, 3))).shape == (0, 3)
    ours = gpulib.asarray(theirs)
    ours[...] = gpulib.asarray(theirs[::-1])  # two buffers over one memory
    np.testing.assert_array_equal(theirs.get(), HOST[::-1])
    with pytest.raises(TypeError, match="a cupy array, not a gpulib array"):
        ours + theirs


@pytest.mark.gpu
def test_work_on_another_stream_is_waited_for():
    torch = pytest.importorskip("torch")
    with torch.cuda.stream(torch.cuda.Stream()):
        theirs = torch.zeros(2**24, device="cuda")
        for _ in range(100):
            theirs += 1
        total = gpulib.asarray(theirs).min()
    assert total.item() == 100


@pytest.mark.gpu
def test_the_options_of_dlpack():
    import cupy

    x = gpulib.asarray(HOST, memory="unified")
    assert cupy.from_dlpack(x, copy=False).data.ptr == x.ptr
    assert cupy.from_dlpack(x.__dlpack__()).data.ptr == x.ptr  # the older, unversioned capsule
    copied = cupy.from_dlpack(x[::-1].__dlpack__(copy=True))
    x += 1
    np.testing.assert_array_equal(copied.get(), HOST[::-1])
    np.testing.assert_array_equal(np.from_dlpack(x, device="cpu"), HOST + 1)
    for share in cupy.from_dlpack, cupy.asarray:
        with pytest.raises(BufferError, match="reversed view"):
            share(x[::-1])


@pytest.mark.gpu
def test_split_reductions_on_several_streams_at_once():
    import cupy

    arrays = [gpulib.full((2**15, 128), n, "int32") for n in range(4)]
    gpulib.synchronize()
    streams, totals = [cupy.cuda.Stream(non_blocking=True) for _ in arrays], []
    for _ in range(50):
        for stream, x in zip(streams, arrays, strict=True):
            with stream:
                totals.append(x.sum(0))
    gpulib.synchronize()
    assert [set(total.tolist()) for total in totals] == [{n * 2**15} for n in range(4)] * 50
