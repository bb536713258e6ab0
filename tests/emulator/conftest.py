import pytest

import gpulib
from gpulib.runtime.backend import get_backend


@pytest.fixture
def emulator(monkeypatch):
    """The emulated device. Its fault, which would stick, is cleared after the test."""
    if gpulib.backend_name() != "cpu":
        pytest.skip("needs the cpu back end")
    monkeypatch.setattr(get_backend(), "_fault", None)
    return get_backend().device
