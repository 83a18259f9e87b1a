"""What one rank does about one stalled communicator.

It asks the peers that it waits for where they are. If an answer shows trouble, or time is up, it
asks all ranks, and makes a diagnosis from their answers.
"""

import math
from collections.abc import Iterable
from typing import Any

from hccl_mpi.formatting import format_ranks
from hccl_mpi.native import ffi, lib
from hccl_mpi.observe.logs import logger
from hccl_mpi.result_codes import Result
from hccl_mpi.runtime.faults import control
from hccl_mpi.runtime.faults.backoff import backoff
from hccl_mpi.runtime.faults.diagnosis import (
    Diagnosis,
    Trouble,
    find_trouble,
    report_absence,
    report_outrun,
    yet_to_come,
)
from hccl_mpi.runtime.faults.journals import Journal, State
from hccl_mpi.runtime.faults.monitored import Monitored

# In seconds.
FIRST_QUERY_AFTER = 0.04
LONGEST_BETWEEN_QUERIES = 0.5
REPORT_AFTER = 300.0
ALL_ARE_ASKED_EARLY = 0.15  # So that the answers are in when time is up.
SILENCE_MEANS_ABSENCE = 0.6
LATECOMERS_GET = 1.0  # To have their values named in a mismatch.
DIAGNOSIS_OVERDUE_AFTER = 1.3  # Until then, ranks leave it to the one that asked all.
LAST_MESSAGES_GET = 0.5  # Those of a peer whose process is gone.
OUTRUN_AFTER = 1.0  # For the last messages of a peer that has finished the call.


class Retries:
    """Gives one call that has timed out further tries, as HCCL_OP_RETRY_ENABLE asks.

    The transports lose nothing, so a try takes the call up where it stopped. That needs no
    agreement among the ranks, and no input that is still intact.
    """

    def __init__(self) -> None:
        self.count = 0
        self.extra_seconds = 0.0  # Beyond the timeout.

    def grant(self, session: Monitored, missing: Iterable[int], cause: str) -> bool:
        options, topology = session.options, session.context.topology
        # Among several hosts, a rank of this one is missed by the others too.
        levels = (topology.level_between(session.rank, rank) for rank in missing)
        level = max([int(topology.host_count > 1), *levels])
        if level not in options.retry_levels or self.count == options.retry_limits.most:
            return False
        self.note(session, self.count + 1, cause)
        return True

    def note(self, session: Monitored, count: int, cause: str) -> None:
        """Of the try with this number, which any rank may have granted."""
        most, hold, interval = session.options.retry_limits
        if count > self.count:
            self.count = count
            self.extra_seconds = (
                hold + (count - 1) * interval + count * (session.options.timeout or 0)
            )
            logger.warning("rank %d: retry %d of %d: %s", session.rank, count, most, cause)


class StallDetector:
    def __init__(self) -> None:
        self.mark = (0, 0)  # The call and the progress when last seen.
        self.stalled_since = self.next_query = math.inf
        self.next_report = REPORT_AFTER
        self.subject = 0  # The call that the queries are about.
        self.is_asking_all = False
        self.last_heard = 0.0
        self.unanswered: dict[int, int] = {}  # The rank by the query's serial.
        self.journals: dict[int, Journal] = {}
        self.unaware: set[int] = set()  # Ranks that have yet to make this communicator or queue.
        self.has_news = False
        self.trouble: Trouble | None = None
        self.trouble_since = math.inf
        self.outrun: tuple[int, float, int] | None = None  # By whom, since when and which look.
        self.retries = Retries()
        self.timeout_of_call = 0.0  # If the running call has one of its own.
        self.leaver: int | None = None  # A rank that will not resume.

    def receive(self, journal: Journal, now: float) -> None:
        rank = self.unanswered.pop(journal.serial, None)
        if rank is not None and journal.state is State.UNKNOWN:
            self.unaware.add(rank)
        elif rank is not None:
            if rank not in self.journals:
                self.last_heard = now
            self.journals[rank], self.has_news = journal, True

    def note_report(self, now: float) -> None:
        if self.stalled_since < now:
            self.next_report = max(REPORT_AFTER, 2 * (now - self.stalled_since))

    def step(self, session: Monitored, activity: Any, now: float) -> Diagnosis | None:
        self.timeout_of_call = activity.timeout
        self._study_answers(session, now)
        if self.mark != (activity.call, activity.progress) and not self.trouble:
            self._restart(activity, now)
        elif (
            not self.trouble
            and self._is_outrun(activity, now)
            and session.options.checks_signatures
        ):
            return report_outrun(self.journals[session.rank], self.subject, activity.blocker)
        elif self.is_asking_all:
            if self.trouble:
                return self._judge_trouble(session, self.trouble, now)
            return self._judge_absence(session, now)
        elif now >= self._due(session) and activity.since_all_were_asked > DIAGNOSIS_OVERDUE_AFTER:
            self._ask_all(session, now)
        elif now >= self.next_query and not self.trouble:
            marks = ffi.new("bool[]", session.size)
            lib.hccl_list_awaited(session.comm, marks)
            awaited = {rank for rank, is_ in enumerate(marks) if is_}
            lost = control.lost_among(session, awaited)
            if lost and now - self.stalled_since > LAST_MESSAGES_GET:
                message = f"{format_ranks(lost)} ended before finishing call {activity.call}"
                return Diagnosis("error", message, Result.REMOTE)
            self._ask(session, {session.rank, *awaited} - lost)
            self.next_query = now + min(now - self.stalled_since, LONGEST_BETWEEN_QUERIES)
        return None

    def look_for_leaver(self, session: Monitored, now: float) -> None:
        """While it waits to resume, each rank keeps an eye on the next."""
        successor = (session.rank + 1) % session.size
        if self.leaver is None and successor in self.journals and self.journals[successor].has_left:
            self.leaver = successor
            control.notify_others(session, "left", successor)
        elif not now < self.next_query < math.inf:
            self._ask(session, [successor])
            self.next_query = now + LONGEST_BETWEEN_QUERIES

    def _study_answers(self, session: Monitored, now: float) -> None:
        if self.has_news and session.rank in self.journals:
            self.has_news = False
            compares = session.options.checks_signatures
            if trouble := find_trouble(self.journals, session.rank, self.subject, compares):
                self.trouble, self.trouble_since = trouble, min(self.trouble_since, now)

    def _is_outrun(self, activity: Any, now: float) -> bool:
        """Whether it keeps looking for a peer that no longer has all of this call on record."""
        peer = self.journals.get(activity.blocker)
        if not peer or peer.finished < self.subject + lib.HCCL_LENGTH_TABLES:
            return False
        if not self.outrun or self.outrun[0] != activity.blocker:
            self.outrun = activity.blocker, now, activity.looks
        return bool(now - self.outrun[1] > OUTRUN_AFTER and activity.looks > self.outrun[2] + 100)

    def _restart(self, activity: Any, now: float) -> None:
        self.outrun = None
        self.mark = activity.call, activity.progress
        self.stalled_since, self.next_query = now, now + FIRST_QUERY_AFTER
        self.is_asking_all, self.next_report, self.retries = False, REPORT_AFTER, Retries()
        if activity.call != self.subject:
            self._turn_to(activity.call)

    def _turn_to(self, call: int) -> None:
        self.subject = call
        self.journals.clear()
        self.unanswered.clear()
        self.unaware.clear()

    def _time_limit(self, session: Monitored) -> float:
        return min(self._timeout(session), self.next_report)

    def _timeout(self, session: Monitored) -> float:
        return (
            self.timeout_of_call or session.options.timeout or math.inf
        ) + self.retries.extra_seconds

    def _due(self, session: Monitored) -> float:
        time_is_up = self.stalled_since + self._time_limit(session) - ALL_ARE_ASKED_EARLY
        return min(self.trouble_since, time_is_up) + backoff(session.rank, session.size)

    def _ask_all(self, session: Monitored, now: float) -> None:
        self._turn_to(self.trouble.call if self.trouble else self.subject)
        self.is_asking_all, self.last_heard = True, now
        self._ask(session, range(session.size))

    def _is_listening(self, now: float) -> bool:
        return bool(self.unanswered) and now - self.last_heard < SILENCE_MEANS_ABSENCE

    def _judge_trouble(self, session: Monitored, trouble: Trouble, now: float) -> Diagnosis | None:
        call, diagnosis = trouble
        is_recent = now - self.trouble_since < LATECOMERS_GET
        if call < self.subject:  # Only answers about that call have its lists of counts.
            self._ask_all(session, now)
            return None
        if diagnosis.code == Result.REMOTE:  # That rank's own account is probably on its way.
            return None if is_recent else diagnosis
        if diagnosis.kind == "mismatch" and (
            late := yet_to_come(self.journals, session.size, call)
        ):
            if is_recent:
                self._ask(session, late)
                return None
            if self._is_listening(now):
                return None
            return diagnosis._replace(
                message=f"{diagnosis.message}; {format_ranks(late)} had not come"
            )
        return None if self._is_listening(now) else diagnosis

    def _judge_absence(self, session: Monitored, now: float) -> Diagnosis | None:
        waited = now - self.stalled_since
        if waited < self._time_limit(session) or self._is_listening(now):
            return None
        self.is_asking_all = False
        own = self.journals.get(session.rank)
        if own is None or own.finished >= self.subject:
            return None
        diagnosis = report_absence(
            self.journals, self.unaware, session.size, session.rank, self.subject, waited
        )
        if waited < self._timeout(session):
            return diagnosis._replace(kind="report")
        cause = diagnosis.message.partition("\n")[0]
        if self.retries.grant(session, diagnosis.missing_ranks, cause):
            control.notify_others(session, "retry", self.subject, self.retries.count, cause)
            return None
        return diagnosis

    def _ask(self, session: Monitored, ranks: Iterable[int]) -> None:
        for rank in set(ranks) - set(self.unanswered.values()):
            self.unanswered[control.ask(session, rank, self.subject, self.is_asking_all)] = rank
