"""Puts into and gets from memory that other ranks have registered, through one dynamic window.

Each rank has a table with the serial number of each of its live regions. An access locks the
owner's window and reads the table first; deregistering locks it exclusively and clears the entry.
So no access can reach memory that has been given back.
"""

import atexit
import itertools
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any, Self, TypeVar

import numpy as np
from mpi4py import MPI

from hccl_mpi.arguments.invocation import Invocation, read_integer
from hccl_mpi.arguments.memory import address_of
from hccl_mpi.errors import BadBuffer, BadType, BadValue, HcclError, MismatchError
from hccl_mpi.formatting import format_ranks
from hccl_mpi.native import entry, ffi, lib
from hccl_mpi.native.elements import Element, element_name
from hccl_mpi.observe import tracing
from hccl_mpi.observe.counts import Usage, add_usage
from hccl_mpi.result_codes import Result
from hccl_mpi.runtime.faults import recovery
from hccl_mpi.runtime.faults.thread_timeout import CallInThread, has_time_limit
from hccl_mpi.runtime.session import Session
from hccl_mpi.schedule.collectives import Batch, Collective
from hccl_mpi.topology.object_allgather import allgather

T = TypeVar("T")

MOST_REGIONS = 1024

_DESCRIPTOR = np.dtype(
    [(name, "<i8") for name in ("service", "slot", "serial", "address", "size", "unit", "element")]
)
_NO_WINDOW = (
    "this MPI has no one-sided component for the transport between these ranks ({}). Open MPI "
    "needs osc rdma or ucx, or in version 4 OMPI_MCA_osc=pt2pt without MPI_THREAD_MULTIPLE"
)

# Peers may reach registered memory until MPI ends, which is after Python has.
_open_services: set["OneSided"] = set()
atexit.register(lambda: entry.keep_forever(list(_open_services)))

LONGEST_PIECE = 1 << 30


class AccessBuffer:
    """A buffer of a put or a get, as contiguous bytes that MPI 3.1 can count."""

    def __init__(
        self, session: Session, name: str, specification: Any, writable: bool, copied: bool = False
    ) -> None:
        """If it is `copied`, MPI never sees the caller's memory."""
        self._bound, self.units, *element = entry.bind_buffer(
            session, name, specification, writable
        )
        block = self._block = ffi.cast("hccl_blocks *", self._bound.output_address)
        if block.device:
            raise BadValue(f"{name} is a device buffer, expected host memory", Result.NOT_SUPPORT)
        self.name, self.element = name, Element(*element)
        self.nbytes: int = block.length
        self.has_gaps: bool = block.has_gaps
        self.address: int = int(ffi.cast("uintptr_t", block.base)) + block.offset
        self._is_copy = copied or self.has_gaps
        if self._is_copy:
            self._packed = np.empty(self.nbytes, np.uint8)
            self.address = address_of(self._packed)
        self.bytes = MPI.buffer.fromaddress(self.address, self.nbytes)

    def pieces(self) -> Iterator[tuple[int, MPI.buffer]]:
        """Each with its offset."""
        for start in range(0, self.nbytes, LONGEST_PIECE):
            yield start, self.bytes[start : start + LONGEST_PIECE]

    def collect(self) -> None:
        """Before the bytes are sent."""
        self._copy(lib.hccl_gather)

    def deliver(self) -> None:
        """After the bytes have arrived."""
        self._copy(lib.hccl_scatter)

    def _copy(self, copy: Any) -> None:
        if self._is_copy and self.nbytes:
            block = self._block
            view = ffi.new("hccl_view *", (block.base, block.offset, block.layout, block.array))
            copy(view, 0, ffi.cast("char *", self.address), self.nbytes)


def _read_items(given: Any) -> Iterator[tuple[str, Any, int]]:
    """(its name, buffer, offset) for each item of a put or a get."""
    if not isinstance(given, Iterable):
        raise BadType(f"items is {given!r:.80}, expected a list of (buffer, offset)")
    for index, item in enumerate(given):
        label = f"items[{index}]"
        if not isinstance(item, tuple | list) or len(item) != 2:
            raise BadType(f"{label} is {item!r:.80}, expected a pair (buffer, offset)")
        yield label, item[0], read_integer(f"the offset of {label}", item[1])


class OneSided:
    """One communicator's service. Only making and closing it are collective."""

    def __init__(self, session: Session, comm: MPI.Intracomm) -> None:
        _meet(session)
        self._session = session
        self._lock = threading.RLock()  # MPI lets a process lock each target only once.
        self._regions: dict[int, Region] = {}
        self._overdue: CallInThread[Any] | None = None
        self._serials = itertools.count(1)
        self._table = np.zeros(MOST_REGIONS, np.int64)
        self._window = _open_window(comm, self._table) if session.size > 1 else None
        self._tables: list[int] = allgather(comm, address_of(self._table))
        _open_services.add(self)

    def register(self, buffer: Any) -> "Region":
        """Lets peers reach a contiguous buffer, which stays alive until it is deregistered."""
        memory = AccessBuffer(self._session, "buffer", buffer, writable=True)
        if memory.has_gaps:
            message = "buffer has gaps, expected contiguous memory to register"
            raise BadBuffer(message, Result.PTR, MPI.ERR_BUFFER)
        with self._lock:
            self._require_open()
            if any(_overlap(memory, each._memory) for each in self._regions.values()):
                raise BadValue("buffer overlaps a registered region, expected separate memory")
            slot = int(self._table.argmin())
            if self._table[slot]:
                message = f"{MOST_REGIONS} regions are registered, which is the limit"
                raise HcclError(message, Result.UNAVAIL)
            if self._window and memory.nbytes:
                with _explained("MPI could not attach another region", Result.UNAVAIL):
                    self._window.Attach(memory.bytes)
            self._enter(slot, next(self._serials))
            region = self._regions[slot] = Region(self, slot, memory)
            return region

    def close(self) -> None:
        """Collective. Deregisters all regions and frees the window."""
        with self._lock:
            if self in _open_services:
                if self._window:
                    _meet(self._session)
                    self._window.Free()
                self._regions.clear()
                _open_services.remove(self)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error_type: object, *_: object) -> None:
        if error_type is None:  # After an error the other ranks may never come.
            self.close()

    def _require_open(self) -> None:
        if self not in _open_services:
            raise BadValue("the one-sided service is closed", Result.NOT_FOUND)

    def _enter(self, slot: int, serial: int) -> None:
        def write() -> None:
            with self._locked(self._session.rank, MPI.LOCK_EXCLUSIVE):
                self._table[slot] = serial

        self._within_timeout(write, "for its peers to end their puts and gets", ())

    def _within_timeout(self, work: Callable[[], T], wait: str, peers: tuple[int, ...]) -> T:
        """Work that has timed out may still hold a lock of the window, so it must end first."""
        if self._overdue:
            self._overdue.finish(self._session, wait, peers)
        if not has_time_limit(self._session):
            return work()
        self._overdue = call = CallInThread[T](work)
        call.finish(self._session, wait, peers)
        self._overdue = None
        return call.result()

    @contextmanager
    def _locked(self, rank: int, kind: int) -> Iterator[None]:
        if self._window:
            self._window.Lock(rank, kind)
        try:
            yield
        finally:
            if self._window:
                self._window.Unlock(rank)

    def _move(self, putting: bool, local: MPI.buffer, rank: int, address: int) -> None:
        if self._window and rank != self._session.rank:
            move = self._window.Put if putting else self._window.Get
            move([local, MPI.BYTE], rank, (address, len(local), MPI.BYTE))
        elif putting:
            MPI.buffer.fromaddress(address, len(local))[:] = local
        else:
            local[:] = MPI.buffer.fromaddress(address, len(local))

    def _serial_at(self, rank: int, slot: int) -> int:
        found = np.zeros(1, np.int64)
        self._move(False, MPI.buffer(found), rank, self._tables[rank] + slot * found.nbytes)
        if self._window:
            self._window.Flush(rank)
        return int(found[0])


class Region:
    """Memory of this rank that is registered."""

    def __init__(self, service: OneSided, slot: int, memory: AccessBuffer) -> None:
        self._service, self._slot, self._memory = service, slot, memory

    def exchange(self, peers: Iterable[int]) -> dict[int, "RemoteRegion"]:
        """Swaps this region for one of each peer's. Each of them must name this rank in turn."""
        service, memory, session = self._service, self._memory, self._service._session
        self._require_registered()
        if not isinstance(peers, Iterable):
            raise BadType(f"peers is {peers!r:.80}, expected a list of ranks")
        ranks = sorted({read_integer("a peer", peer) for peer in peers} - {MPI.PROC_NULL})
        if wrong := [rank for rank in ranks if not 0 <= rank < session.size]:
            message = f"peers names rank {wrong[0]}, expected 0 to {session.size - 1}"
            raise BadValue(message, error_class=MPI.ERR_RANK)
        unit = memory.nbytes // memory.units if memory.units else memory.element.size
        where = service._tables[0], self._slot, service._table[self._slot], memory.address
        own = np.array([(*where, memory.units, unit, memory.element.code)], _DESCRIPTOR)
        theirs: dict[int, Any] = {rank: np.empty(1, _DESCRIPTOR) for rank in ranks}
        receives = [(room, rank) for rank, room in theirs.items()]
        entry.bind_batch(session, Batch.EXCHANGE, [(own, rank) for rank in ranks], receives).run()
        if strangers := [rank for rank in ranks if theirs[rank]["service"] != own["service"]]:
            raise MismatchError(
                f"exchange: rank {session.rank} and {format_ranks(strangers)} offer regions "
                "of different one-sided services"
            )
        return {rank: RemoteRegion(service, rank, theirs[rank].item()) for rank in ranks}

    def synchronize(self) -> None:
        """Orders this rank's own reads and writes of the memory with the accesses of its peers."""
        service = self._service
        with service._lock:
            self._require_registered()
            service._enter(self._slot, service._table[self._slot])

    def deregister(self) -> None:
        """Waits for the batches under way. Later ones raise on the rank that tries them."""
        service = self._service
        with service._lock:
            self._require_registered()
            service._enter(self._slot, 0)
            if service._window and self._memory.nbytes:
                service._window.Detach(self._memory.bytes)
            del service._regions[self._slot], self._memory

    def _require_registered(self) -> None:
        self._service._require_open()
        if self._service._regions.get(self._slot) is not self:
            raise BadValue("the region has been deregistered", Result.NOT_FOUND)


class RemoteRegion:
    """A region of rank `rank`, with `size` elements. Offsets count those elements."""

    def __init__(self, service: OneSided, rank: int, descriptor: tuple[int, ...]) -> None:
        self._service, self.rank = service, rank
        _, self._slot, self._serial, self._address, self.size, self._unit, self._code = descriptor

    def put(self, items: Iterable[tuple[Any, int]]) -> None:
        """Writes each (buffer, offset). On return the data is in the owner's memory."""
        self._access("put", items)

    def get(self, items: Iterable[tuple[Any, int]]) -> None:
        """Fills each (buffer, offset)."""
        self._access("get", items)

    def _access(self, name: str, items: Any) -> None:
        service, putting = self._service, name == "put"
        is_limited = has_time_limit(session := service._session)
        batch = [
            self._checked(AccessBuffer(session, label, buffer, not putting, is_limited), offset)
            for label, buffer, offset in _read_items(items)
        ]
        recovery.check_ready(session)
        began = time.monotonic_ns()
        for memory, _ in batch if putting else ():
            memory.collect()
        wait = f"in {name} for rank {self.rank}"
        with service._lock, _explained(f"{name} on rank {self.rank} failed", Result.NETWORK):
            service._require_open()
            move = partial(self._move_all, name, batch)
            waited = service._within_timeout(move, wait, (self.rank,)) - began
        for memory, _ in () if putting else batch:
            memory.deliver()
        nbytes, ended = sum(each.nbytes for each, _ in batch), time.monotonic_ns()
        add_usage(service._session.counts.accesses, name, Usage(1, nbytes, (ended - began) / 1e9))
        if service._session.options.trace:
            tracing.note_access(service._session.key, name, nbytes, began, ended, waited)

    def _move_all(self, name: str, batch: list[tuple[AccessBuffer, int]]) -> int:
        """Returns the time at which the owner's window was locked and read."""
        service = self._service
        with service._locked(self.rank, MPI.LOCK_SHARED):
            if service._serial_at(self.rank, self._slot) != self._serial:
                message = f"{name}: rank {self.rank} has deregistered the region"
                raise BadValue(message, Result.NOT_FOUND, MPI.ERR_RMA_RANGE)
            reached = time.monotonic_ns()
            for memory, address in batch:
                for start, piece in memory.pieces():
                    service._move(name == "put", piece, self.rank, address + start)
        return reached

    def _checked(self, memory: AccessBuffer, offset: int) -> tuple[AccessBuffer, int]:
        if memory.nbytes and memory.element.code != self._code:
            raise BadType(
                f"{memory.name} has dtype {memory.element.name}, "
                f"but the region of rank {self.rank} has {element_name(self._code)}"
            )
        end = offset + -(-memory.nbytes // max(1, self._unit))
        if offset < 0 or end > self.size:
            raise BadValue(
                f"{memory.name} reaches elements {offset} to {end}, "
                f"but the region of rank {self.rank} has {self.size}",
                error_class=MPI.ERR_RMA_RANGE,
            )
        return memory, self._address + offset * self._unit


def _meet(session: Session) -> None:
    """Before one of MPI's collective calls, which would ignore the timeout."""
    session.bind(Invocation(Collective.BARRIER)).run()


def _open_window(comm: MPI.Intracomm, table: Any) -> MPI.Win:
    window, trouble = MPI.Win(), ""
    try:
        window = MPI.Win.Create_dynamic(comm=comm)
        window.Set_errhandler(MPI.ERRORS_RETURN)
        window.Attach(table)
    except MPI.Exception as error:
        trouble = f"rank {comm.Get_rank()}: {error}"
    if first := next(filter(None, allgather(comm, trouble)), ""):
        raise HcclError(_NO_WINDOW.format(first), Result.NOT_SUPPORT, MPI.ERR_WIN)
    return window


@contextmanager
def _explained(what: str, code: Result) -> Iterator[None]:
    try:
        yield
    except HcclError:
        raise
    except MPI.Exception as error:
        raise HcclError(f"{what}: {error}", code, error.Get_error_class()) from None


def _overlap(one: AccessBuffer, other: AccessBuffer) -> bool:
    start = max(one.address, other.address)
    return start < min(one.address + one.nbytes, other.address + other.nbytes)
