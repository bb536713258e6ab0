import pytest

import gpulib
from gpulib.emulator.gpus import GPUS
from gpulib.runtime.backend import get_backend


@pytest.fixture
def emulator(monkeypatch):
    """The emulated device. Its fault, which would stick, is cleared after the test."""
    if gpulib.backend_name() != "cpu":
        pytest.skip("needs the cpu back end")
    monkeypatch.setattr(get_backend(), "_fault", None)
    return get_backend().device


@pytest.fixture
def h100(emulator, monkeypatch):
    """This process's back end, which is an H100 for the length of the test."""
    backend, gpu = get_backend(), GPUS["h100"]
    for name in ("options", "_warnings", "_launches", "_checks"):  # a test may call `begin`
        monkeypatch.setattr(backend, name, getattr(backend, name))
    for name, value in {"gpu": gpu, "model": gpu, "arch": gpu.arch}.items():
        monkeypatch.setattr(backend, name, value)
    monkeypatch.setattr(emulator, "gpu", gpu)
    return backend
