import cupy as cp
import numpy as np
import pytest
from cupyx.scipy import fft, linalg, ndimage, signal


def test_a_host_array_is_taken_only_where_cupy_copies_it():
    impulse = np.eye(1, 8)[0]
    assert linalg.bandwidth(np.eye(3, dtype="float16")) == (0, 0)
    assert signal.periodogram(impulse, detrend=False)[1].get()[1] == pytest.approx(0.25)
    with pytest.raises(TypeError):
        fft.fft(impulse)


def test_a_structure_may_be_a_size_or_a_shape():
    dot = cp.arange(25).reshape(5, 5) == 12
    assert ndimage.binary_dilation(dot, 3).sum() == 9
    assert ndimage.binary_dilation(dot, (1, 3)).sum() == 3


def test_a_filter_may_be_a_reduction_kernel():
    total = cp.ReductionKernel("X x", "Y y", "x", "a + b", "y = a", "0", "total")
    assert ndimage.generic_filter(cp.arange(4.0), total, 3).tolist() == [1, 3, 6, 8]


def test_only_cupys_own_ffts_keep_float16():
    x = cp.ones(3, "float16")
    assert (cp.fft.irfft(x).dtype, fft.irfft(x).dtype) == ("float16", "float32")


def test_a_convolution():
    assert signal.convolve(cp.ones(3), cp.ones(2, "f4"), method="direct").tolist() == [1, 2, 2, 1]


def test_a_spectrogram_lies_by_columns():
    assert signal.stft(cp.ones(64), nperseg=16)[2].flags.f_contiguous
