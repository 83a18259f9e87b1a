"""torch's sends and receives. They have tags and may come from anyone, so they are MPI's own."""

import math
import threading
import time
from collections.abc import Callable

from mpi4py import MPI

from hccl_mpi.api.comm import Comm
from hccl_mpi.errors import BadValue, DeadlockError, MismatchError
from hccl_mpi.native import entry
from hccl_mpi.result_codes import Result
from hccl_mpi.runtime.faults import watchdog
from hccl_mpi.runtime.faults.diagnosis import Diagnosis
from hccl_mpi.runtime.faults.stall_detector import FIRST_QUERY_AFTER
from hccl_mpi.runtime.faults.transfer_stalls import EndedPeerWatch
from hccl_mpi.runtime.job import tag_limit
from hccl_mpi.torch.large_tags import LargeTags, Request
from hccl_mpi.torch.tensors import Tensor, as_bytes

LONGEST_NAP = 1e-3


class Mailbox:
    def __init__(self, comm: Comm) -> None:
        self.comm, self.timeout = comm, comm._session.options.timeout
        self._large_tags = LargeTags(comm, tag_limit())
        self._messages: list[Message] = []  # Their tensors must live, even if their Work does not.
        self._next_sweep_at = 0

    def send(self, tensor: Tensor, peer: int, tag: int) -> "Message":
        return self._post(self.comm.Isend, self._large_tags.send, tensor, peer, tag, sends=True)

    def receive(self, tensor: Tensor, peer: int | None, tag: int) -> "Message":
        return self._post(self.comm.Irecv, self._large_tags.receive, tensor, peer, tag, sends=False)

    def _post(
        self,
        start: Callable[..., MPI.Request],
        start_with_large_tag: Callable[..., Request],
        tensor: Tensor,
        peer: int | None,
        tag: int,
        sends: bool,
    ) -> "Message":
        if tag < 0:
            raise BadValue(f"the tag is {tag}, expected 0 or more")
        if peer is not None and not 0 <= peer < self.comm.size:
            raise BadValue(f"the peer is rank {peer}, expected 0 to {self.comm.size - 1}")
        rank = MPI.ANY_SOURCE if peer is None else peer
        request: Request
        if tag >= self._large_tags.tag:
            request = start_with_large_tag(as_bytes(tensor), rank, tag)
        elif tensor.is_cpu:
            request = start(MPI.buffer.fromaddress(tensor.data_ptr(), tensor.nbytes), rank, tag)
        else:
            request = start(as_bytes(tensor), rank, tag)
        self._messages.append(message := Message(self, request, tensor, peer, tag, sends))
        if len(self._messages) >= self._next_sweep_at:
            self._messages = [each for each in self._messages if each.is_in_flight]
            self._next_sweep_at = 2 * len(self._messages)
        return message

    def close(self) -> None:
        """MPI may still use the tensors of messages in flight."""
        if any(each.is_in_flight for each in self._messages) or self._large_tags.is_busy():
            entry.keep_forever((self._messages, self._large_tags))


class Message:
    """`peer` is None for any source, until the message has come."""

    def __init__(
        self,
        mailbox: Mailbox,
        request: Request,
        tensor: Tensor,
        peer: int | None,
        tag: int,
        sends: bool,
    ) -> None:
        self.peer, self._tensor, self._sends, self._tag = peer, tensor, sends, tag
        self._session, self._timeout = mailbox.comm._session, mailbox.timeout or math.inf
        self._request, self._room = request, tensor.nbytes
        self._lock = threading.Lock()  # Two threads may not test one request.
        self._error: Exception | None = None

    def poll(self) -> bool:
        with self._lock:
            if self._request and not self._error:
                self._test()
            return bool(self._error or not self._request)

    def _test(self) -> None:
        status = MPI.Status()
        try:
            if not self._request.Test(status):
                return
        except MPI.Exception as error:
            if error.Get_error_class() != MPI.ERR_TRUNCATE:
                raise
            self._error = MismatchError(
                f"rank {status.Get_source()} sent more bytes with tag {self._tag} "
                f"than the {self._room} that this rank receives"
            )
        self._tensor = None
        if not self._sends:
            self.peer = status.Get_source()

    def wait_at_most(self, seconds: float) -> bool:
        return bool(entry.wait_until(self.poll, seconds))

    def wait(self) -> None:
        self._await(takes_no_core=False)
        if self._error:
            raise self._error

    def sleep_a_while(self) -> bool:
        self._await(takes_no_core=True)
        return True

    def _await(self, takes_no_core: bool) -> None:
        timeout, began = self._timeout, time.monotonic()
        others = range(self._session.size)
        watch = EndedPeerWatch(began + FIRST_QUERY_AFTER)

        def is_over() -> bool:
            if self.poll():
                return True
            if (waited := time.monotonic() - began) < min(timeout, FIRST_QUERY_AFTER):
                if takes_no_core:
                    time.sleep(min(waited / 32, LONGEST_NAP))
                return False
            time.sleep(LONGEST_NAP)
            peers = set(others) - {self._session.rank} if self.peer is None else {self.peer}
            if waited > timeout:
                missing = () if self.peer is None else (self.peer,)
                message = f"{self._describe_absence()} within {timeout:g} s"
                diagnosis = Diagnosis("timeout", message, Result.TIMEOUT, missing)
                self._error = watchdog.with_whereabouts(diagnosis).error()
            elif peers and watchdog.find_ended(self._session, watch, peers) == peers:
                message = f"{self._describe_absence()} before it ended or destroyed the group"
                self._error = MismatchError(message)
            return bool(self._error)

        try:
            observed = [self._request] if isinstance(self._request, MPI.Request) else []
            entry.wait_until(is_over, math.inf, *observed)
        except DeadlockError as error:
            self._error = error

    def _describe_absence(self) -> str:
        who = "no rank sent" if self.peer is None else f"rank {self.peer} did not send"
        who = f"rank {self.peer} did not receive" if self._sends else who
        return f"{who} the message with tag {self._tag}"

    @property
    def is_in_flight(self) -> bool:
        """MPI may still use the tensor, even after a timeout."""
        self.poll()
        return bool(self._request)
