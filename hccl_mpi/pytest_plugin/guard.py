"""Gives a test the same outcome on all ranks: they meet after it, and again after its teardown."""

from collections.abc import Generator, Iterator
from typing import TYPE_CHECKING, Any

import pytest

if TYPE_CHECKING:
    from hccl_mpi.pytest_plugin.outcome_sync import OutcomeSync


class Guard:
    """Its hooks are wrappers of the old style, which pluggy 1.0 knows too."""

    def __init__(self, whole_suite: bool, patience: float) -> None:
        self._whole_suite, self._patience = whole_suite, patience
        self._sync: OutcomeSync | None = None
        self._guarding = self._in_call = False
        self._failures: list[str] = []
        self._left_early = False

    def _outcomes(self) -> "OutcomeSync":
        if self._sync is None:
            from hccl_mpi.pytest_plugin.outcome_sync import OutcomeSync

            self._sync = OutcomeSync(self._patience)
        return self._sync

    def pytest_collection_finish(self, session: pytest.Session) -> None:
        if self._whole_suite:
            counts = self._outcomes().compare((len(session.items), session.testsfailed))
            if len(set(counts)) > 1:
                session.shouldfail = f"(tests, errors) collected differ by rank: {counts}"
                session.items.clear()
                session.testsfailed += 1

    @pytest.hookimpl(hookwrapper=True)
    def pytest_runtest_protocol(self, item: pytest.Item) -> Iterator[None]:
        self._guarding = self._whole_suite or "hccl_comm" in getattr(item, "fixturenames", ())
        if self._guarding:
            self._outcomes()
        yield

    @pytest.hookimpl(hookwrapper=True)
    def pytest_runtest_call(self) -> Iterator[None]:
        self._in_call = True  # The reports meanwhile are of subtests, whose number may differ.
        yield
        self._in_call = False

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_runtest_makereport(self, call: pytest.CallInfo[None]) -> Generator[None, Any, None]:
        report = (yield).get_result()
        if not self._guarding:
            return
        if report.failed:
            self._failures.append(f"{report.nodeid}\n{report.longreprtext}")
        elif hasattr(report, "wasxfail") and call.excinfo:
            self._left_early = not call.excinfo.errisinstance(pytest.xfail.Exception)
        if self._in_call or (report.when == "setup" and report.passed):
            return
        own, self._failures = "\n".join(self._failures), []
        left_early, self._left_early = self._left_early, False
        others = self._outcomes().exchange(own, left_early)
        if others:
            texts = [f"failed on rank {rank}: {failure}" for rank, failure in others.items()]
            if report.failed:
                texts.append(f"failed on this rank: {report.longreprtext}")
            report.outcome, report.longrepr = "failed", "\n\n".join(texts)
            vars(report).pop("wasxfail", None)
