import signal

import pytest
from hypothesis import HealthCheck, settings

import gpulib

collect_ignore_glob = ["*.ipynb"]  # stored notebooks have tests; nbval would run them again

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=25,
    suppress_health_check=[HealthCheck.too_slow],
)
settings.load_profile("seeded")

# A shell's background job ignores interrupts, and so would every process that a test starts.
signal.signal(signal.SIGINT, signal.default_int_handler)


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and gpulib.backend_name() != "cuda":
        pytest.skip("needs the cuda back end")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item):
    try:
        return (yield)
    except gpulib.PackageUnavailable as error:
        if not item.get_closest_marker("network"):
            raise
        pytest.skip(str(error))
