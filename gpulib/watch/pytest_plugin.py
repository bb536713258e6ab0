"""pytest in a watched process. A program's fault is that of its first failing test.

`Judge` is `pytest --gpulib`: a fault fails the test that caused it, and a refusal skips that test.
"""

import ast
import linecache
import os
import tempfile
from collections.abc import Generator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from traceback import walk_tb
from typing import Any

import pytest

from gpulib.faults import CheckOptions, DeviceError, EmulatorRefusal, check_options
from gpulib.watch import journal, process, summary
from gpulib.watch.emulator import EmulatorWatcher
from gpulib.watch.entries import Run
from gpulib.watch.options import RunOptions
from gpulib.watch.program import UserProgram


def pytest_exception_interact(call: Any) -> None:
    if process.current and call.excinfo:
        process.current.on_exception(call.excinfo.value)


class Judge:
    """With xdist each worker has one. Its journal's entries go to the controller's as well."""

    def __init__(self, checks: CheckOptions) -> None:
        self._asked = checks
        self._scratch = tempfile.TemporaryDirectory(prefix="gpulib-", ignore_cleanup_errors=True)
        self._folder, self._position = Path(self._scratch.name), 0
        self._in_test = False  # a report that is made then is a subtest's
        self._refused_part: list[str] = []  # by the subtests of the test under way
        program = UserProgram(Path(), {}, (), Path.cwd())
        self._options = RunOptions(program, "cpu", checks=summary.checks_to_run(checks))
        process.publish(self._folder, self._options)
        process.invite(self._folder)
        if process.current is None:
            process.WatchedProcess(self._options, is_main=True).start()
        assert process.current
        self._process = process.current
        if not isinstance(self._process.watcher, EmulatorWatcher):
            raise pytest.UsageError("--gpulib needs the emulator. Set GPULIB_BACKEND=cpu.")
        self._watcher = self._process.watcher
        self._check_as(checks)

    def pytest_configure(self) -> None:
        self._watcher.progress_to = os.dup(2)  # while pytest is not capturing it

    def pytest_unconfigure(self) -> None:
        journal.folders.remove(self._folder)
        self._scratch.cleanup()

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_protocol(self, item: pytest.Item) -> Generator[None, object, object]:
        """The test's markers add to the options, in the processes that it starts too."""
        checks = self._asked
        with suppress(TypeError, ValueError):  # the test's set-up says so
            checks = _with_markers(checks, item)
        if checks == self._asked:
            return (yield)
        self._check_as(checks)
        try:
            return (yield)
        finally:
            self._check_as(self._asked)

    def pytest_runtest_setup(self, item: pytest.Item) -> None:
        try:
            _with_markers(self._asked, item)
        except TypeError:
            takes = "allow=[...], nan=True and precision=True"
            pytest.fail(f"pytest.mark.gpulib takes {takes}.", pytrace=False)
        except ValueError as error:
            pytest.fail(f"pytest.mark.gpulib: {error}", pytrace=False)

    def _check_as(self, checks: CheckOptions) -> None:
        self._watcher.checks = summary.checks_to_run(checks)
        process.leave_options(self._folder, replace(self._options, checks=self._watcher.checks))
        self._process.start_afresh()

    def _take(self) -> Run:
        """What has been written since the last call. The emulator then starts afresh."""
        self._process.note_fault()
        self._process.start_afresh()
        news = Run(self._folder, self._position)
        news.main = os.getpid()
        self._position = news.end
        return news

    def _verdict_on(self, news: Run) -> str:
        faults = summary.faults(news)
        for fault in faults:
            journal.write(summary.Judged(fault))
        return _text(faults)

    @pytest.hookimpl(wrapper=True)
    def pytest_make_collect_report(
        self, collector: pytest.Collector
    ) -> Generator[None, pytest.CollectReport, pytest.CollectReport]:
        """A module may launch a kernel, or ask for a cuBLAS handle, as it is imported."""
        report = yield
        news, call = self._take(), getattr(report, "call", None)
        if faults := self._verdict_on(news):
            report.outcome, report.longrepr = "failed", faults
        elif report.failed and call and call.excinfo and _refusal_behind(call.excinfo.value):
            report.outcome = "skipped"
            refusals = news.refusals or [call.excinfo.value]
            report.longrepr = str(collector.path), 1, _text(refusals)
        return report

    def pytest_runtest_makereport(self, item: pytest.Item, call: pytest.CallInfo[None]) -> None:
        """Decide the outcome before pytest makes its report, so that `xfail` works as usual."""
        news = self._take()
        error = call.excinfo.value if call.excinfo else None
        if isinstance(error, KeyboardInterrupt):
            return
        faults, refusal = self._verdict_on(news), _refusal_behind(error)
        # A fixture's error is raised again for each test that needs it, with nothing found anew.
        if not faults and isinstance(error, DeviceError):
            faults = _text([error.fault])
        refusals = news.refusals or ([str(refusal)] if refusal else [])
        in_child = any(fault.error == "EmulatorRefusal" for fault in news.child_failures)
        outcome: BaseException | None = None
        if faults:
            outcome = pytest.fail.Exception(faults, pytrace=False)
        elif hidden := _failure_hidden_by(error):
            outcome = hidden
        elif refusals and (error is None or refusal or in_child):
            outcome = pytest.skip.Exception(_text(refusals), _use_item_location=True)
            self._refused_part = refusals
        elif error is None and self._refused_part and not self._in_test:
            outcome = pytest.skip.Exception(_text(self._refused_part), _use_item_location=True)
        elif error and (explanation := summary.explanation(news, self._asked)):
            item.add_report_section(call.when, "gpulib", explanation)
        if not self._in_test:
            self._refused_part = []
        if outcome:
            try:
                raise outcome
            except BaseException:
                call.excinfo = pytest.ExceptionInfo.from_current()

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_call(self) -> Generator[None, None, None]:
        __tracebackhide__ = True
        self._in_test = True
        try:
            yield
        finally:
            self._in_test = False

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_sessionfinish(self, session: pytest.Session) -> Generator[None, None, None]:
        """Around every other plug-in's, since those may launch kernels too."""
        yield
        self._watcher.wait()
        whole = Run(self._folder)
        faults = summary.faults(whole)
        if (faults or not whole.is_whole) and not session.exitstatus:
            session.exitstatus = pytest.ExitCode.TESTS_FAILED
        terminal = session.config.pluginmanager.get_plugin("terminalreporter")
        if terminal and faults:
            terminal.line(f"gpulib: a kernel faulted outside any test.\n{_text(faults)}", red=True)

    def pytest_terminal_summary(self, terminalreporter: Any) -> None:
        self._watcher.wait()
        whole = Run(self._folder)
        terminalreporter.section("gpulib")
        for line in summary.warnings(whole, self._asked):
            terminalreporter.line(line, yellow=True)
        for sentence in summary.coverage(whole, self._asked):
            terminalreporter.line(sentence)


def _with_markers(checks: CheckOptions, item: pytest.Item) -> CheckOptions:
    def added(*, allow: Any = (), nan: bool = False, precision: bool = False) -> CheckOptions:
        allowed = checks.allow | check_options(allow=allow).allow
        nan, precision = checks.nan or bool(nan), checks.precision or bool(precision)
        return replace(checks, nan=nan, precision=precision, allow=allowed)

    for marker in item.iter_markers("gpulib"):
        checks = added(*marker.args, **marker.kwargs)
    return checks


def _text(findings: list[Any]) -> str:
    return "\n".join(dict.fromkeys(map(summary.shortened, findings)))


def _refusal_behind(error: BaseException | None) -> EmulatorRefusal | None:
    """The refusal that `error` is, or that was being handled when it was raised."""
    seen = set()
    while error and not isinstance(error, EmulatorRefusal) and id(error) not in seen:
        seen.add(id(error))
        error = error.__cause__ or error.__context__
    return error if isinstance(error, EmulatorRefusal) else None


def _failure_hidden_by(error: BaseException | None) -> BaseException | None:
    """The exception that was on its way out when a `finally` or a `with` met a refusal."""
    earlier = error.__context__ if isinstance(error, EmulatorRefusal) else None
    if error is None or earlier is None or not earlier.__traceback__ or _refusal_behind(earlier):
        return None
    frame = earlier.__traceback__.tb_frame  # the outermost one that it has reached
    line = next((number for each, number in walk_tb(error.__traceback__) if each is frame), None)
    tree = ast.parse("".join(linecache.getlines(frame.f_code.co_filename)))
    handlers = (node for node in ast.walk(tree) if isinstance(node, ast.ExceptHandler))
    is_handled = line is None or any(n.lineno <= line <= (n.end_lineno or 0) for n in handlers)
    return None if is_handled else earlier
