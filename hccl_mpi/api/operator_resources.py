"""What a user's operator keeps on one communicator between its calls."""

from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hccl_mpi.api.comm import Comm
from hccl_mpi.native import entry
from hccl_mpi.runtime.session import Session
from hccl_mpi.schedule.collectives import Batch


class Channel:
    """To the rank `peer`. Its transfers meet only those of the same operator's channel there."""

    def __init__(self, session: Session, peer: int) -> None:
        self._session, self.peer = session, peer

    def send(self, buffer: Any) -> None:
        """Returns once the peer has received it."""
        self.exchange(buffer, None)

    def receive(self, buffer: Any) -> None:
        """Fills the buffer with what the peer sends."""
        self.exchange(None, buffer)

    def exchange(self, sendbuf: Any, recvbuf: Any) -> None:
        """Both at once. Either may be None."""
        ends = ([] if each is None else [(each, self.peer)] for each in (sendbuf, recvbuf))
        entry.bind_batch(self._session, Batch.BATCH_SEND_RECV, *ends).run()


class Resources:
    """From `Operator.resources`."""

    workspace: NDArray[np.uint8]
    """Registered memory that starts as zeros and keeps its contents. View it as any dtype."""
    channels: dict[int, Channel]
    """By peer."""

    def __init__(self, comm: Comm, workspace_bytes: int, peers: Iterable[int]) -> None:
        self.workspace = comm.empty(workspace_bytes, np.uint8)
        self.workspace[:] = 0
        queue = comm._session.make_queue()
        self.channels = {peer: Channel(queue, peer) for peer in peers}
