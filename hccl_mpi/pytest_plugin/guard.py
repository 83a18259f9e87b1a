"""Gives a test the same outcome on all ranks: they meet after it, and again after its teardown."""

import sys
from collections.abc import Generator, Iterator
from typing import TYPE_CHECKING, Any

import pytest

from hccl_mpi.pytest_plugin.results import Results
from hccl_mpi.pytest_plugin.timeout_thread import foreign_threads, mark_timeout_thread

if TYPE_CHECKING:
    from hccl_mpi.pytest_plugin.outcome_sync import OutcomeSync


class Guard:
    """Its hooks are wrappers of the old style, which pluggy 1.0 knows too."""

    def __init__(self, whole_suite: bool, patience: float, results: Results) -> None:
        self._whole_suite, self._patience, self._results = whole_suite, patience, results
        self._sync: OutcomeSync | None = None
        self._guarding = self._in_call = False
        self._failures: list[str] = []
        self._expected_failure = ""
        self._threads_before_timeout: set[str] | None = None

    def _outcomes(self) -> "OutcomeSync":
        if self._sync is None:
            from hccl_mpi.pytest_plugin.outcome_sync import OutcomeSync

            self._sync = OutcomeSync(self._patience, self._results)
        return self._sync

    def _guards_all(self) -> bool:
        return self._whole_suite or (_is_under_launcher() and _mpi_runs())

    def pytest_collection_finish(self, session: pytest.Session) -> None:
        if self._guards_all():
            counts = self._outcomes().compare((len(session.items), session.testsfailed))
            if len(set(counts)) > 1:
                session.shouldfail = f"(tests, errors) collected differ by rank: {counts}"
                session.items.clear()
                session.testsfailed += 1

    @pytest.hookimpl(hookwrapper=True)
    def pytest_runtest_protocol(self, item: pytest.Item) -> Iterator[None]:
        self._guarding = self._guards_all() or "hccl_comm" in getattr(item, "fixturenames", ())
        if self._guarding:
            self._outcomes().leftovers.keep_what_exists()
            if _has_timeout_thread(item.config):
                self._threads_before_timeout = foreign_threads()
        yield
        self._guarding, self._threads_before_timeout = False, None
        if self._sync:
            self._sync.leftovers.stop_noting()

    def pytest_runtest_logstart(self) -> None:
        if self._threads_before_timeout is not None:
            mark_timeout_thread(self._threads_before_timeout)

    @pytest.hookimpl(hookwrapper=True)
    def pytest_fixture_setup(self, request: pytest.FixtureRequest) -> Iterator[None]:
        yield
        if self._guarding and request.scope != "function" and _mpi_runs():
            self._outcomes().leftovers.keep_what_exists()

    @pytest.hookimpl(hookwrapper=True)
    def pytest_runtest_call(self) -> Iterator[None]:
        self._in_call = True  # The reports meanwhile are of subtests, whose number may differ.
        yield
        self._in_call = False

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_runtest_makereport(self, call: pytest.CallInfo[None]) -> Generator[None, Any, None]:
        report = (yield).get_result()
        if not self._guarding or not _mpi_runs():
            return
        if report.failed:
            self._failures.append(f"{report.nodeid}\n{report.longreprtext}")
        elif hasattr(report, "wasxfail") and _has_raised(call):
            self._expected_failure = f"{report.nodeid}, as expected\n{report.longreprtext}"
        if self._in_call or (report.when == "setup" and report.passed):
            return
        own, expected = "\n".join(self._failures), self._expected_failure
        self._failures, self._expected_failure = [], ""
        verdict = self._outcomes().exchange(own, expected, report.when == "teardown")
        if verdict.was_expected and report.failed:
            report.outcome, report.wasxfail = "skipped", "another rank failed as expected"
        elif verdict.others:
            texts = [f"failed on rank {rank}: {text}" for rank, text in verdict.others.items()]
            if report.failed:
                texts.append(f"failed on this rank: {report.longreprtext}")
            report.outcome, report.longrepr = "failed", "\n\n".join(texts)
            vars(report).pop("wasxfail", None)


def _has_raised(call: pytest.CallInfo[None]) -> bool:
    return bool(call.excinfo and not call.excinfo.errisinstance(pytest.xfail.Exception))


def _has_timeout_thread(config: pytest.Config) -> bool:
    has_plugin = config.pluginmanager.has_plugin("faulthandler")
    return has_plugin and float(config.getini("faulthandler_timeout") or 0) > 0


def _is_under_launcher() -> bool:
    interposition = sys.modules.get("hccl_mpi.runtime.interposition")
    return bool(interposition and (interposition.address or interposition.why_not))


def _mpi_runs() -> bool:
    mpi = sys.modules.get("mpi4py.MPI")
    return bool(mpi and mpi.Is_initialized() and not mpi.Is_finalized())
