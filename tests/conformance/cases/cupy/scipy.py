"""`cupyx.scipy`, which SciPy serves where it is installed."""

from importlib import import_module

import cupy as cp


def scipy(path, *args, **kwargs):
    module, _, name = f"cupyx.scipy.{path}".rpartition(".")
    return getattr(import_module(module), name)(*args, **kwargs)


def image(dtype="float32"):
    return (cp.arange(12).reshape(3, 4) % 5).astype(dtype)


scipy("special.expit", image("float16"))
scipy("special.gammaln", image("int32") + 1)
scipy("special.erf", [1.0])
scipy("special.logsumexp", image(), axis=0)
scipy("special.softmax", image(), axis=1)
scipy("ndimage.gaussian_filter", image(), 1.0)
scipy("ndimage.convolve", image(), cp.ones((2, 2), "float32"))
scipy("ndimage.convolve", image(), [[1, 1], [1, 1]])
scipy("ndimage.label", image() > 2)
scipy("ndimage.zoom", image(), 2, order=1)
scipy("ndimage.binary_dilation", image() > 3)
scipy("fft.fft", image(), axis=0)
scipy("fft.rfft2", image())
scipy("fft.dct", image())
scipy("fft.next_fast_len", 13)
scipy("signal.convolve2d", image(), image(), mode="same")
scipy("signal.fftconvolve", image(), image())
scipy("linalg.toeplitz", cp.arange(3))
scipy("stats.zscore", image())
