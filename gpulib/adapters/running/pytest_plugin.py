"""`pytest --gpulib`: a fault fails the test that caused it, and a refusal skips that test."""

import os
from collections.abc import Generator
from typing import Any

import pytest

from gpulib.adapters.running.findings import Collector, Findings, explanation, shortened
from gpulib.adapters.running.reporter import reporter
from gpulib.faults import CheckOptions, DeviceError, EmulatorRefusal


class Plugin:
    def __init__(self, options: CheckOptions) -> None:
        self.collector = Collector(options)
        os.environ.update(self.collector.environment())
        self.reporter = reporter()
        self.reporter.join()
        # With xdist, tests run in other processes. So what is found travels on their reports.
        self.unsent = Findings()
        self.total = Findings()
        self.notes: dict[str, None] = {}  # for the summary, in order and each once

    def pytest_configure(self, config: pytest.Config) -> None:
        self.reporter.progress_to = os.dup(2)  # while pytest is not capturing it

    def pytest_unconfigure(self) -> None:
        self.collector.close()

    def _take(self) -> Findings:
        """What has been found since the last call. The emulator then starts afresh."""
        self.reporter.report()
        self.reporter.start_afresh()
        findings = self.collector.take()
        self.unsent.add(findings)
        return findings

    @pytest.hookimpl(wrapper=True)
    def pytest_make_collect_report(
        self, collector: pytest.Collector
    ) -> Generator[None, pytest.CollectReport, pytest.CollectReport]:
        """A module may launch a kernel, or ask for a cuBLAS handle, as it is imported."""
        report = yield
        findings = self._take()
        if findings.faults:
            report.outcome, report.longrepr = "failed", _text(findings.faults)
        elif findings.refusals and report.failed:
            report.outcome = "skipped"
            report.longrepr = str(collector.path), 1, _text(findings.refusals)
        return report

    def pytest_runtest_makereport(self, item: pytest.Item, call: pytest.CallInfo[None]) -> None:
        """Decide the outcome before pytest makes its report, so that `xfail` works as usual."""
        findings = self._take()
        error = call.excinfo.value if call.excinfo else None
        if isinstance(error, KeyboardInterrupt):
            return
        # A fixture's error is raised again for each test that needs it, with nothing found anew.
        if isinstance(error, DeviceError) and not findings.faults:
            findings.faults.append(error.fault)
        if isinstance(error, EmulatorRefusal) and not findings.refusals:
            findings.refusals.append(str(error))
        outcome: BaseException
        if findings.faults:
            outcome = pytest.fail.Exception(_text(findings.faults), pytrace=False)
        elif findings.refusals:
            outcome = pytest.skip.Exception(_text(findings.refusals), _use_item_location=True)
        else:
            return
        try:
            raise outcome
        except BaseException:
            call.excinfo = pytest.ExceptionInfo.from_current()

    @pytest.hookimpl(wrapper=True, specname="pytest_runtest_makereport")
    def pytest_runtest_makereport_with_findings(
        self, item: pytest.Item
    ) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        report = yield
        if report.failed and self.unsent.hints and not self.unsent.faults:
            report.sections.append(("gpulib", explanation(self.unsent.hints)))
        vars(report)["gpulib"], self.unsent = _plain(self.unsent), Findings()
        return report

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if sent := vars(report).get("gpulib"):
            self._count(sent)

    def _count(self, sent: dict[str, Any]) -> None:
        tally = {name: sent[name] for name in ("launches", "handled", "made_streams")}
        self.total.add(Findings(checks=tuple(sent["checks"]), **tally))
        self.notes |= dict.fromkeys(f"refused: {text}" for text in sent["refusals"])
        self.notes |= dict.fromkeys(f"warning: {text}" for text in sent["warnings"])

    def pytest_terminal_summary(self, terminalreporter: Any) -> None:
        self._take()
        self._count(_plain(self.unsent))
        terminalreporter.section("gpulib")
        for note in self.notes:
            terminalreporter.line(note, yellow=True)
        for sentence in self.total.coverage():
            terminalreporter.line(sentence)


def _text(findings: list[Any]) -> str:
    return "\n".join(dict.fromkeys(map(shortened, findings)))


def _plain(findings: Findings) -> dict[str, Any]:
    """As numbers, strings and lists, which xdist can send."""
    return {
        "launches": findings.launches,
        "handled": findings.handled,
        "checks": list(findings.checks),
        "made_streams": findings.made_streams,
        "warnings": [shortened(warning) for warning in findings.warnings],
        "refusals": [shortened(refusal) for refusal in findings.refusals],
    }
