"""What one rank does about one stalled communicator.

It asks the peers that it waits for where they are. If an answer shows trouble, or time is up, it
calls the roll of all ranks, and draws a verdict from their answers.
"""

import math
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

from hccl_mpi._native import ffi, lib
from hccl_mpi.diagnosis import mail
from hccl_mpi.diagnosis.journals import Journal, State
from hccl_mpi.diagnosis.signatures import name_ranks
from hccl_mpi.diagnosis.verdicts import (
    Trouble,
    Verdict,
    find_trouble,
    report_absence,
    yet_to_come,
)
from hccl_mpi.problems import Result

if TYPE_CHECKING:
    from hccl_mpi.runtime.session import Session

# In seconds.
FIRST_QUESTION_AFTER = 0.04
LONGEST_BETWEEN_QUESTIONS = 0.5
REPORT_AFTER = 300.0
ROLL_CALL_STARTS_EARLY = 0.15  # So that the answers are in when time is up.
SILENCE_MEANS_ABSENCE = 0.6
LATECOMERS_GET = 1.0  # To have their values named in a mismatch.
VERDICT_OVERDUE_AFTER = 1.3  # Until then, ranks leave it to the one that called the roll.
DEFERENCE_PER_DOUBLING = 0.04


def _deference(rank: int, size: int) -> float:
    """Ranks that all called the roll at once would send size² messages. With these delays, the
    number of callers doubles step by step, in whichever part of the ranks the trouble shows."""
    scattered = rank * (math.sqrt(5) - 1) / 2 % 1
    return DEFERENCE_PER_DOUBLING * math.log2(1 + scattered * (size - 1))


class Inquiry:
    def __init__(self) -> None:
        self.mark = (0, 0)  # The call and the progress when last seen.
        self.stalled_since = self.next_question = math.inf
        self.next_report = REPORT_AFTER
        self.subject = 0  # The call that the questions are about.
        self.calling_the_roll = False
        self.last_heard = 0.0
        self.unanswered: dict[int, int] = {}  # The rank by the question's serial.
        self.journals: dict[int, Journal] = {}
        self.has_news = False
        self.trouble: Trouble | None = None
        self.trouble_since = math.inf
        self.leaver: int | None = None  # A rank that will not resume.

    def receive(self, journal: Journal, now: float) -> None:
        rank = self.unanswered.pop(journal.serial, None)
        if rank is not None and journal.state is not State.UNKNOWN:
            if rank not in self.journals:
                self.last_heard = now
            self.journals[rank], self.has_news = journal, True

    def note_report(self, now: float) -> None:
        if self.stalled_since < now:
            self.next_report = max(REPORT_AFTER, 2 * (now - self.stalled_since))

    def step(self, session: "Session", activity: Any, now: float) -> Verdict | None:
        self._study_answers(session, now)
        if self.mark != (activity.call, activity.progress) and not self.trouble:
            self._restart(activity, now)
        elif self.calling_the_roll:
            if self.trouble:
                return self._judge_trouble(session, self.trouble, now)
            return self._judge_absence(session, now)
        elif now >= self._due(session) and activity.since_all_were_asked > VERDICT_OVERDUE_AFTER:
            self._call_the_roll(session, now)
        elif now >= self.next_question and not self.trouble:
            awaited = ffi.new("bool[]", session.size)
            lib.hccl_list_awaited(session.comm, awaited)
            self._ask(session, [session.rank, *(rank for rank, is_ in enumerate(awaited) if is_)])
            self.next_question = now + min(now - self.stalled_since, LONGEST_BETWEEN_QUESTIONS)
        return None

    def look_for_leaver(self, session: "Session", now: float) -> None:
        """While it waits to resume, each rank keeps an eye on the next."""
        successor = (session.rank + 1) % session.size
        if self.leaver is None and successor in self.journals and self.journals[successor].has_left:
            self.leaver = successor
            mail.tell_others(session, "left", successor)
        elif not now < self.next_question < math.inf:
            self._ask(session, [successor])
            self.next_question = now + LONGEST_BETWEEN_QUESTIONS

    def _study_answers(self, session: "Session", now: float) -> None:
        if self.has_news and session.rank in self.journals:
            self.has_news = False
            compares = session.options.checks_signatures
            if trouble := find_trouble(self.journals, session.rank, self.subject, compares):
                self.trouble, self.trouble_since = trouble, min(self.trouble_since, now)

    def _restart(self, activity: Any, now: float) -> None:
        self.mark = activity.call, activity.progress
        self.stalled_since, self.next_question = now, now + FIRST_QUESTION_AFTER
        self.calling_the_roll, self.next_report = False, REPORT_AFTER
        if activity.call != self.subject:
            self._turn_to(activity.call)

    def _turn_to(self, call: int) -> None:
        self.subject = call
        self.journals.clear()
        self.unanswered.clear()

    def _patience(self, session: "Session") -> float:
        return min(session.options.timeout or math.inf, self.next_report)

    def _due(self, session: "Session") -> float:
        time_is_up = self.stalled_since + self._patience(session) - ROLL_CALL_STARTS_EARLY
        return min(self.trouble_since, time_is_up) + _deference(session.rank, session.size)

    def _call_the_roll(self, session: "Session", now: float) -> None:
        self._turn_to(self.trouble.call if self.trouble else self.subject)
        self.calling_the_roll, self.last_heard = True, now
        self._ask(session, range(session.size))

    def _is_listening(self, now: float) -> bool:
        return bool(self.unanswered) and now - self.last_heard < SILENCE_MEANS_ABSENCE

    def _judge_trouble(self, session: "Session", trouble: Trouble, now: float) -> Verdict | None:
        call, verdict = trouble
        is_recent = now - self.trouble_since < LATECOMERS_GET
        if call < self.subject:  # Only answers about that call have its lists of counts.
            self._call_the_roll(session, now)
            return None
        if verdict.code == Result.REMOTE:  # That rank's own account is probably on its way.
            return None if is_recent else verdict
        if verdict.kind == "mismatch" and (late := yet_to_come(self.journals, session.size, call)):
            if is_recent:
                self._ask(session, late)
                return None
            if self._is_listening(now):
                return None
            return verdict._replace(message=f"{verdict.message}; {name_ranks(late)} had not come")
        return None if self._is_listening(now) else verdict

    def _judge_absence(self, session: "Session", now: float) -> Verdict | None:
        waited = now - self.stalled_since
        if waited < self._patience(session) or self._is_listening(now):
            return None
        self.calling_the_roll = False
        own = self.journals.get(session.rank)
        if own is None or own.finished >= self.subject:
            return None
        verdict = report_absence(self.journals, session.size, session.rank, self.subject, waited)
        timed_out = waited >= (session.options.timeout or math.inf)
        return verdict if timed_out else verdict._replace(kind="report")

    def _ask(self, session: "Session", ranks: Iterable[int]) -> None:
        for rank in set(ranks) - set(self.unanswered.values()):
            self.unanswered[mail.ask(session, rank, self.subject, self.calling_the_roll)] = rank
