"""What one rank does about one stalled communicator.

It asks the peers that it waits for where they are. If an answer shows trouble, or time is up, it
calls the roll of all ranks, and draws a verdict from their answers.
"""

import itertools
import math
from typing import TYPE_CHECKING, Any

from hccl_mpi._native import ffi, lib
from hccl_mpi.diagnosis.journals import Journal, State
from hccl_mpi.diagnosis.verdicts import Verdict, find_trouble, report_absence

if TYPE_CHECKING:
    from hccl_mpi.runtime.session import Session

# In seconds.
FIRST_QUESTION_AFTER = 0.1
LONGEST_BETWEEN_QUESTIONS = 0.6
ROLL_CALL_LASTS = 0.6
REPORT_AFTER = 300.0
# Lower ranks call the roll first, and the others await their verdict: else all would ask all.
LONGEST_DEFERENCE = 0.2
VERDICT_OVERDUE_AFTER = 2.0

_serials = itertools.count(1)


class Inquiry:
    def __init__(self) -> None:
        self.mark = (0, 0)  # The call and the progress when last seen.
        self.stalled_since = self.next_question = self.roll_call_began = math.inf
        self.next_report = REPORT_AFTER
        self.subject = 0  # The call that the questions are about.
        self.unanswered: dict[int, int] = {}  # The rank by the question's serial.
        self.journals: dict[int, Journal] = {}

    def receive(self, journal: Journal) -> None:
        rank = self.unanswered.pop(journal.serial, None)
        if rank is not None and journal.state is not State.UNKNOWN:
            self.journals[rank] = journal

    def note_report(self, now: float) -> None:
        if self.stalled_since < now:
            self.next_report = max(REPORT_AFTER, 2 * (now - self.stalled_since))

    def step(self, session: "Session", activity: Any, now: float) -> Verdict | None:
        trouble = self._trouble(session)
        if self.mark != (activity.call, activity.progress) and not trouble:
            self._restart(activity, now)
            return None
        waited = now - self.stalled_since
        if self.roll_call_began < math.inf:
            if self.unanswered and now - self.roll_call_began < ROLL_CALL_LASTS:
                return None
            self.roll_call_began = math.inf
            return trouble[1] if trouble else self._absence(session, waited)
        deference = LONGEST_DEFERENCE * session.rank / session.size
        overdue = waited > min(session.options.timeout or math.inf, self.next_report) + deference
        if (trouble or overdue) and activity.since_roll_call > VERDICT_OVERDUE_AFTER:
            self._call_the_roll(session, trouble[0] if trouble else activity.call, now)
        elif now >= self.next_question:
            self._ask_the_awaited(session)
            self.next_question = now + min(waited, LONGEST_BETWEEN_QUESTIONS)
        return None

    def _restart(self, activity: Any, now: float) -> None:
        self.mark = activity.call, activity.progress
        self.stalled_since, self.next_question = now, now + FIRST_QUESTION_AFTER
        self.roll_call_began, self.next_report = math.inf, REPORT_AFTER
        self._turn_to(activity.call)

    def _turn_to(self, call: int) -> None:
        if call != self.subject:
            self.subject = call
            self.journals.clear()
            self.unanswered.clear()

    def _trouble(self, session: "Session") -> tuple[int, Verdict] | None:
        if session.rank not in self.journals:
            return None
        compares = session.options.checks_signatures
        return find_trouble(self.journals, session.rank, self.subject, compares)

    def _absence(self, session: "Session", waited: float) -> Verdict | None:
        own = self.journals.get(session.rank)
        if own is None or self.subject not in own.records:
            return None
        verdict = report_absence(self.journals, session.size, session.rank, self.subject, waited)
        timed_out = waited > (session.options.timeout or math.inf)
        return verdict if timed_out else verdict._replace(kind="report")

    def _ask_the_awaited(self, session: "Session") -> None:
        awaited = ffi.new("bool[]", session.size)
        lib.hccl_list_awaited(session.comm, awaited)
        ranks = {rank for rank, is_awaited in enumerate(awaited) if is_awaited} | {session.rank}
        self._ask(session, ranks - set(self.unanswered.values()), roll_call=False)

    def _call_the_roll(self, session: "Session", call: int, now: float) -> None:
        self.subject, self.roll_call_began = call, now
        self.journals.clear()
        self.unanswered.clear()
        self._ask(session, set(range(session.size)), roll_call=True)

    def _ask(self, session: "Session", ranks: set[int], roll_call: bool) -> None:
        fabric = session.wiring.fabric
        for rank in ranks:
            serial = next(_serials)
            self.unanswered[serial] = rank
            fields = session.key, self.subject, serial, fabric.rank, roll_call
            question = ffi.new("hccl_question *", fields)
            lib.hccl_send_control(
                fabric.control.handle,
                session.wiring.members[rank],
                lib.HCCL_QUESTION,
                question,
                ffi.sizeof(question[0]),
            )
