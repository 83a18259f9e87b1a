"""What one rank does about its stalled batches. Only their peers are concerned."""

import math
from typing import Any

from hccl_mpi.native import ffi, lib
from hccl_mpi.observe.logs import logger
from hccl_mpi.result_codes import Result
from hccl_mpi.runtime.faults import stall_detector
from hccl_mpi.runtime.faults.diagnosis import Diagnosis
from hccl_mpi.runtime.faults.ended_peers import EndedPeers, EndedPeerWatch
from hccl_mpi.runtime.faults.monitored import Monitored
from hccl_mpi.runtime.faults.retries import Retries
from hccl_mpi.runtime.faults.transfers import describe_wait
from hccl_mpi.schedule.collectives import Batch


class BatchStallDetector:
    def __init__(self) -> None:
        self.progress = -1  # When last seen.
        self.stalled_since = self.next_report = math.inf
        self.retries = Retries()
        self.ended_peers, self.watch = EndedPeers(), EndedPeerWatch(math.inf)

    def step(self, session: Monitored, activity: Any, now: float) -> Diagnosis | None:
        if self.progress != activity.batch_progress:
            self.progress, self.stalled_since = activity.batch_progress, now
            self.watch = EndedPeerWatch(now + stall_detector.FIRST_QUERY_AFTER)
            self.next_report = stall_detector.REPORT_AFTER
            self.retries = Retries()
            return None
        marks = [ffi.new("bool[]", session.size) for _ in range(2)]
        lib.hccl_list_batch_peers(session.comm, *marks)
        awaited, absent = ([rank for rank, is_ in enumerate(each) if is_] for each in marks)
        if not awaited:
            return None
        name, waited = Batch(activity.batch), now - self.stalled_since
        message = describe_wait(name, session.rank, waited, absent or awaited, bool(absent))
        limit = (session.options.timeout or math.inf) + self.retries.extra_seconds
        if waited > limit and not self.retries.grant(session, absent or awaited, message):
            return Diagnosis("timeout", message, Result.TIMEOUT, tuple(absent or awaited))
        if waited > self.next_report:
            self.next_report *= 2
            logger.warning("%s; it keeps waiting", message)
        if gone := self.watch.find(session, self.ended_peers, set(absent), now):
            message = (
                f"{name.method}: rank {session.rank} lists a transfer with rank {min(gone)}, "
                "which has ended or freed the communicator"
            )
            return Diagnosis("mismatch", message, Result.PARA)
        return None
