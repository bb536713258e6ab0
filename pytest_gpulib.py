"""The options of `pytest --gpulib`.

pytest loads this module in every run, so it stands outside the package, and imports nothing of
gpulib unless it is asked to.
"""

import os

import pytest


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("gpulib", "GPU kernels without a GPU")
    group.addoption(
        "--gpulib",
        action="store_true",
        help="Run CuPy, Triton and Numba kernels on gpulib's emulator, with its checks on.",
    )
    group.addoption(
        "--gpulib-nan",
        action="store_true",
        help="As --gpulib, and the first NaN that a kernel makes and stores is a fault.",
    )
    group.addoption(
        "--gpulib-precision",
        action="store_true",
        help="As --gpulib, and a kernel's result that is far from the exact one is a fault.",
    )
    group.addoption(
        "--gpulib-allow",
        action="append",
        default=[],
        metavar="KIND[:PATTERN]",
        help="As --gpulib, and only warn about this kind of fault, in a kernel or at FILE:LINE.",
    )
    group.addoption(
        "--gpulib-autotune",
        type=int,
        metavar="N",
        help="As --gpulib, and check only an autotuner's first N configurations.",
    )
    group.addoption(
        "--gpulib-order",
        type=int,
        metavar="SEED",
        help="As --gpulib, and run blocks and warps in another legal order.",
    )
    group.addoption("--gpulib-gpu", metavar="NAME", help="As --gpulib, and emulate this GPU.")
    parser.addini("gpulib_allow", "As --gpulib-allow, whenever --gpulib is on.", type="linelist")


def pytest_configure(config: pytest.Config) -> None:
    marker = "gpulib(allow=[], nan=False, precision=False): more options for --gpulib"
    config.addinivalue_line("markers", marker)


def pytest_load_initial_conftests(early_config: pytest.Config) -> None:
    """Start before any conftest.py, since one may import the libraries."""
    given = early_config.known_args_namespace
    is_asked = given.gpulib or given.gpulib_nan or given.gpulib_allow or given.gpulib_gpu
    is_asked = is_asked or given.gpulib_precision
    if not is_asked and given.gpulib_autotune is None and given.gpulib_order is None:
        return
    from gpulib.emulator.gpus import VARIABLE, chosen_gpu
    from gpulib.faults import BackendError, check_options

    try:
        os.environ[VARIABLE] = chosen_gpu(given.gpulib_gpu).name
        allow = [*early_config.getini("gpulib_allow"), *given.gpulib_allow]
        options = check_options(
            given.gpulib_nan,
            allow,
            given.gpulib_autotune,
            given.gpulib_order,
            given.gpulib_precision,
        )
    except ValueError as error:
        raise pytest.UsageError(f"--gpulib-{error}") from None
    except BackendError as error:
        raise pytest.UsageError(str(error)) from None
    from gpulib.watch.pytest_plugin import Judge  # the adapters read the choice as they load

    early_config.pluginmanager.register(Judge(options), "gpulib-emulator")
