"""The results so far, as a log and a JUnit file, for a session that will never reach its end."""

import os
from collections import Counter
from collections.abc import Callable
from typing import Any, Literal

import pytest

WIDTH = 80


class Results:
    def __init__(self, config: pytest.Config) -> None:
        self._config = config
        self._reports: list[pytest.TestReport] = []
        self._item: pytest.Item | None = None
        self._when: Literal["setup", "call", "teardown"] = "setup"
        self._junit: Any = None

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_setup(self, item: pytest.Item) -> None:
        self._item, self._when = item, "setup"

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        self._reports.append(report)
        if report.when == "setup":
            self._when = "call" if report.passed else "teardown"

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_teardown(self) -> None:
        self._when = "teardown"

    def pytest_runtest_logfinish(self) -> None:
        self._item = None

    def share_junit(self, rank: int, compare: Callable[[Any], list[Any]]) -> None:
        """Collective. Of the ranks that have the same path, only the first writes the file."""
        if not self._config.getoption("xmlpath", None):
            compare(None)
            return
        from _pytest.junitxml import xml_key  # pytest has no public way to its writer.

        self._junit = self._config.stash.get(xml_key, None)
        path = self._junit and self._junit.logfile
        if compare(path).index(path) < rank and self._junit:
            self._config.pluginmanager.unregister(self._junit)
            del self._config.stash[xml_key]

    def with_failure(self, text: str) -> list[pytest.TestReport]:
        """The reports as if the running test had just failed."""
        item = self._item
        test = (item.nodeid, item.location) if item else ("session", ("", None, "session"))
        reports = [*self._reports, pytest.TestReport(*test, {}, "failed", text, self._when)]
        if self._when != "teardown":
            reports.append(pytest.TestReport(*test, {}, "passed", None, "teardown"))
        return reports

    def write_junit(self, reports: list[pytest.TestReport]) -> None:
        """In one step, since the job may be ended at any moment."""
        if not (model := self._junit):
            return
        draft = type(model)(
            f"{model.logfile}.{os.urandom(4).hex()}",
            model.prefix,
            model.suite_name,
            model.logging,
            model.report_duration,
            model.family,
            model.log_passing_tests,
        )
        draft.pytest_sessionstart()
        draft.global_properties = model.global_properties
        for report in reports:
            draft.pytest_runtest_logreport(report)
        draft.pytest_sessionfinish()
        os.replace(draft.logfile, model.logfile)


def summarize(reports: list[pytest.TestReport], rank: int) -> str:
    """Much as pytest does at the end of a session."""
    failed = [each for each in reports if each.failed]
    counts = Counter(
        "xfailed" if each.skipped and hasattr(each, "wasxfail") else each.outcome
        for each in reports
        if each.when == "call" or not each.passed
    )
    lines = ["", f" FAILURES, as rank {rank} has seen them ".center(WIDTH, "=")]
    for each in failed:
        lines += [f" {each.head_line} ".center(WIDTH, "_"), each.longreprtext]
    lines += [f"FAILED {each.nodeid}" for each in failed]
    totals = ", ".join(f"{count} {outcome}" for outcome, count in sorted(counts.items()))
    return "\n".join([*lines, f" {totals} ".center(WIDTH, "="), ""])
