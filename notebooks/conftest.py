"""Makes `pytest --nbval notebooks` compare each notebook with the emulator's stored outputs."""

from pathlib import Path

import pytest

from gpulib.notebook.saving import is_of_the_panel

UNAVAILABLE = pytest.StashKey[str]()


def pytest_configure(config):
    options = config.option
    if hasattr(options, "nbval"):
        options.nbval_current_env = not options.nbval_kernel_name
        sanitiser = Path(__file__).with_name("sanitize.cfg")
        options.nbval_sanitize_with = options.nbval_sanitize_with or str(sanitiser)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_setup(item):
    """A notebook's kernel starts in the set-up of its first cell."""
    if UNAVAILABLE in item.parent.stash:
        pytest.skip(item.parent.stash[UNAVAILABLE])
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("GPULIB_BACKEND", "cpu")
        patch.delenv("JPY_SESSION_NAME", raising=False)
        return (yield)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item):
    kernel = getattr(item.parent, "kernel", None)
    if kernel is None:
        return (yield)
    # A notebook that was saved in JupyterLab may hold the panel, which a run here never shows.
    item.cell.outputs = [output for output in item.cell.outputs if not is_of_the_panel(output)]
    # Faults name cells by their execution count, which nbval's own requests do not advance.
    kernel.execute_cell_input = lambda source, allow_stdin: kernel.kc.execute(
        source, allow_stdin=allow_stdin, stop_on_error=False
    )
    try:
        return (yield)
    except Exception:
        for output in item.test_outputs or []:
            if output.get("ename") in ("PackageUnavailable", "CaseSkipped"):
                item.parent.stash[UNAVAILABLE] = output.evalue
                pytest.skip(output.evalue)
        raise
