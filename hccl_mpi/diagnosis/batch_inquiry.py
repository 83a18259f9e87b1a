"""What one rank does about its stalled batches. Only their peers are concerned."""

import math
from typing import TYPE_CHECKING, Any

from hccl_mpi._native import ffi, lib
from hccl_mpi.diagnosis import inquiry, mail
from hccl_mpi.diagnosis.journals import Journal
from hccl_mpi.diagnosis.transfers import describe_wait
from hccl_mpi.diagnosis.verdicts import Verdict
from hccl_mpi.logs import logger
from hccl_mpi.problems import Result
from hccl_mpi.schedule.collectives import Batch

if TYPE_CHECKING:
    from hccl_mpi.runtime.session import Session


class BatchInquiry:
    def __init__(self) -> None:
        self.progress = -1  # When last seen.
        self.stalled_since = self.next_question = self.next_report = math.inf
        self.unanswered: dict[int, int] = {}  # The rank by the question's serial.
        self.left: set[int] = set()
        self.left_at_last_question: set[int] = set()

    def receive(self, journal: Journal) -> None:
        if (rank := self.unanswered.pop(journal.serial, None)) is not None and journal.has_left:
            self.left.add(rank)

    def step(self, session: "Session", activity: Any, now: float) -> Verdict | None:
        if self.progress != activity.batch_progress:
            self.progress, self.stalled_since = activity.batch_progress, now
            self.next_question = now + inquiry.FIRST_QUESTION_AFTER
            self.next_report = inquiry.REPORT_AFTER
            self.left_at_last_question = set()
            return None
        marks = [ffi.new("bool[]", session.size) for _ in range(2)]
        lib.hccl_list_batch_peers(session.comm, *marks)
        awaited, absent = ([rank for rank, is_ in enumerate(each) if is_] for each in marks)
        if not awaited:
            return None
        name, waited = Batch(activity.batch), now - self.stalled_since
        message = describe_wait(name, session.rank, waited, absent or awaited, bool(absent))
        if waited > (session.options.timeout or math.inf):
            return Verdict("timeout", message, Result.TIMEOUT, tuple(absent or awaited))
        if waited > self.next_report:
            self.next_report *= 2
            logger.warning("%s; it keeps waiting", message)
        return self._find_leavers(session, name, set(absent), now)

    def _find_leavers(
        self, session: "Session", name: Batch, absent: set[int], now: float
    ) -> Verdict | None:
        if now < self.next_question:
            return None
        # What a peer sent before it left has had the time between two questions to come.
        if gone := absent & self.left_at_last_question:
            message = (
                f"{name.method}: rank {session.rank} lists a transfer with rank {min(gone)}, "
                "which has ended or freed the communicator"
            )
            return Verdict("mismatch", message, Result.PARA)
        self.next_question = now + inquiry.LONGEST_BETWEEN_QUESTIONS
        self.left_at_last_question = set(self.left)
        for rank in absent - set(self.unanswered.values()):
            self.unanswered[mail.ask(session, rank, 0)] = rank
        return None
