"""Under pytest, a program's fault is that of its first failing test, and not its exit status."""

from typing import Any

from gpulib.triage.watch import process


def pytest_exception_interact(call: Any) -> None:
    if process.current and call.excinfo:
        process.current.on_exception(call.excinfo.value)
