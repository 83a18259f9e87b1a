"""Messages whose tags are beyond MPI's limit, as Gloo's may be.

They travel with MPI's last tag, and with their own in front of the data. The receiver matches them.
"""

import threading
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import torch
from mpi4py import MPI

from hccl_mpi.api.comm import Comm
from hccl_mpi.native import lib
from hccl_mpi.torch.tensors import Tensor, buffer_of, finish_copies

HEADER_BYTES = 8
# A receiver takes messages only while it waits for one. So a send ends at once, up to this many.
MOST_BUFFERED_SENDS = 64


class Request(Protocol):
    """As mpi4py's. It is false once a test has found it ended."""

    def Test(self, status: MPI.Status) -> bool: ...
    def __bool__(self) -> bool: ...


class _Arrival(NamedTuple):
    source: int
    request: MPI.Request
    data: Tensor


class LargeTags:
    def __init__(self, comm: Comm, tag: int) -> None:
        self._comm, self.tag = comm, tag
        self._lock = threading.Lock()
        self._buffered: list[MPI.Request] = []
        self._arrivals: list[_Arrival] = []
        self._posted: list[_Receive] = []

    def send(self, data: Tensor, peer: int, tag: int) -> Request:
        header = torch.tensor([tag], device="cpu").view(torch.uint8)
        with self._lock:
            request = self._comm.Isend(buffer_of(torch.cat([header, data.cpu()])), peer, self.tag)
            self._buffered = [each for each in self._buffered if not each.Test()]
            if len(self._buffered) == MOST_BUFFERED_SENDS:
                return request
            self._buffered.append(request)
        lib.hccl_stay_for_receivers()
        return MPI.Request()

    def receive(self, target: Tensor, peer: int, tag: int) -> Request:
        with self._lock:
            self._posted.append(receive := _Receive(self, target, peer, tag))
        return receive

    def is_busy(self) -> bool:
        return bool(self._arrivals) or not MPI.Request.Testall(self._buffered)

    def advance(self) -> None:
        with self._lock:
            while message := self._comm.Improbe(tag=self.tag, status=(status := MPI.Status())):
                data = torch.empty(status.Get_count(), dtype=torch.uint8, device="cpu")
                self._arrivals.append(_Arrival(status.source, message.Irecv(buffer_of(data)), data))
            unmatched, slow_sources = [], set()
            for each in self._arrivals:
                if each.source in slow_sources or not each.request.Test():
                    slow_sources.add(each.source)  # Its later messages must not overtake.
                if each.source in slow_sources or not self._match(each):
                    unmatched.append(each)
            self._arrivals = unmatched

    def _match(self, arrival: _Arrival) -> bool:
        tag = arrival.data[:HEADER_BYTES].view(torch.int64).item()
        for each in self._posted:
            if each.tag == tag and each.peer in (arrival.source, MPI.ANY_SOURCE):
                self._posted.remove(each)
                each.deliver(arrival.source, arrival.data[HEADER_BYTES:])
                return True
        return False


@dataclass(eq=False)
class _Receive:
    messages: LargeTags
    target: Tensor
    peer: int
    tag: int
    is_truncated: bool = False
    is_active: bool = True

    def deliver(self, source: int, data: Tensor) -> None:
        self.is_truncated = len(data) > len(self.target)
        if not self.is_truncated:
            with torch.inference_mode():
                self.target[: len(data)] = data
            finish_copies(self.target)
        self.peer, self.target = source, None

    def Test(self, status: MPI.Status) -> bool:
        self.messages.advance()
        if self.target is not None:
            return False
        status.source, self.is_active = self.peer, False
        if self.is_truncated:
            raise MPI.Exception(MPI.ERR_TRUNCATE)
        return True

    def __bool__(self) -> bool:
        return self.is_active
