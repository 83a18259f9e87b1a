"""HCCL_MPI_TRACE: one timeline of all ranks' calls, in the JSON that Perfetto opens.

C records our collectives in one ring, and the program's other calls in a second. A thread moves a
few at a time to the file, so that a job which is killed leaves a trace. The rest follow at exit.
"""

import os
import secrets
import sys
import threading
import time
import zlib
from collections import deque
from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

from mpi4py import MPI

from hccl_mpi.formatting import format_count, printable
from hccl_mpi.native import entry, ffi, lib
from hccl_mpi.observe.board_json import read_json
from hccl_mpi.observe.logs import logger
from hccl_mpi.observe.signatures import Signature, labels
from hccl_mpi.observe.sites import Frame, Symbols, call_name, find_site
from hccl_mpi.observe.trace_file import TraceFile
from hccl_mpi.schedule.collectives import Batch

ROOM = 1 << 16  # Calls that can await writing.
TICK_SECONDS = 0.2
CALLS_PER_TICK = 200  # Writing holds the GIL, and so would itself make this rank late.
CALLS_PER_WRITE_AT_EXIT = 4096
SHORTEST_WAIT_DRAWN_NS = 100_000
RESUMPTION_BITS = 20  # `resume` counts a communicator's key up.

Event = dict[str, Any]


class Span(NamedTuple):
    name: str
    track: int
    start_ns: int
    end_ns: int
    waited_ns: int | None  # MPI does not tell.
    details: dict[str, Any]


class Tracer:
    def __init__(self, file: TraceFile) -> None:
        self.file = file
        # What to add to the monotonic clock. Ranks with the same `clock` have been aligned.
        # Perfetto drops negative times, and the file may come from a host whose clock is ahead.
        self.offset_ns = max(0, time.time_ns() - file.origin_ns) - time.monotonic_ns()
        self.clock = secrets.randbits(62)
        rank = MPI.COMM_WORLD.Get_rank()
        self.rank, self.pid = rank, rank + 1  # Perfetto keeps 0 for the kernel.
        self.names: deque[Event] = deque(maxlen=ROOM)
        self.name("process_name", 0, name=f"rank {rank} on {MPI.Get_processor_name()}")
        self.name("process_sort_index", 0, sort_index=rank)
        self.transfers: deque[Span] = deque(maxlen=ROOM)
        self.transfers_dropped = self.dropped = 0
        self.stopping = threading.Event()
        self.thread = threading.Thread(target=self._keep_writing, name="hccl-trace", daemon=True)
        self._named_threads: set[int] = set()
        events, own_calls = ffi.new("hccl_event[]", ROOM), ffi.new("hccl_own_call[]", ROOM)
        entry.keep_forever([events, own_calls])
        lib.hccl_time_calls(events, ROOM)
        lib.hccl_trace_own_calls(own_calls, ROOM)
        self.thread.start()

    def track(self, key: int, of_transfers: bool = False) -> int:
        """Perfetto wants it to differ between ranks, and from every pid."""
        number = zlib.crc32(repr((key >> RESUMPTION_BITS, self.rank)).encode())
        return 1 << 30 | number >> 3 << 1 | of_transfers

    def name(self, kind: str, track: int, /, **arguments: Any) -> None:
        self.names.append({"ph": "M", "name": kind, **self._on(track), "args": arguments})

    def finish(self) -> None:
        self.stopping.set()
        self.thread.join()
        while self._write(CALLS_PER_WRITE_AT_EXIT):
            pass
        if self.dropped:
            message = "rank %d: the trace lacks %d calls, which came faster than it is written"
            logger.warning(message, self.rank, self.dropped)
        if hasattr(sys, "last_value"):  # MPI_Abort may follow. The other ranks write meanwhile.
            time.sleep(2 * TICK_SECONDS)

    def _keep_writing(self) -> None:
        lib.hccl_name_own_thread(b"trace")
        while not self.stopping.wait(TICK_SECONDS):
            self._write(CALLS_PER_TICK)

    def _write(self, most: int) -> bool:
        """Returns whether more may be left."""
        transfers_dropped, self.transfers_dropped = self.transfers_dropped, 0
        kinds = [
            _take_from_c(lib.hccl_take_events, ffi.new("hccl_event[]", most), self._span),
            _take_from_c(lib.hccl_take_own_calls, ffi.new("hccl_own_call[]", most), self._own_span),
            (_take(self.transfers, most), transfers_dropped),
        ]
        events = _take(self.names, most)
        for spans, dropped in kinds:
            if dropped and spans:
                self.dropped += dropped
                events.append(self._mark_gap(spans[0], dropped))
            for span in spans:
                events += self._slices(span)
        try:
            if events:
                self.file.add(events)
        except OSError as error:
            logger.warning("rank %d: the trace ends early: %s", self.rank, error.strerror)
            self.stopping.set()
            return False
        return bool(events)

    def _mark_gap(self, following: Span, count: int) -> Event:
        mark = {"ph": "i", "s": "p", "name": "calls dropped", "args": {"count": count}}
        return {**mark, **self._on(following.track), "ts": self._at(following.start_ns)}

    def _span(self, event: Any) -> Span:
        signature = Signature.of(event.signature)
        is_batch = isinstance(signature.collective, Batch)
        details = {} if is_batch else _plan_details(event)
        details |= {
            "engine": "aicpu" if event.engine == lib.HCCL_AICPU else "host",
            "bytes": event.bytes,
            **signature.fields(),
            **({"failed": True} if event.failed else {}),
            **(_name_site(event.site)[1] if event.site >= 0 else {}),
        }
        times = event.start_ns, event.end_ns, event.waited_ns
        return Span(signature.collective.method, self.track(event.key, is_batch), *times, details)

    def _own_span(self, call: Any) -> Span:
        name, place = _name_site(call.site)
        details: dict[str, Any] = {**place, "bytes": call.bytes}
        if call.comm_size:
            title = ffi.string(call.comm_name).decode(errors="replace")
            details["communicator"] = title or f"unnamed, of {format_count(call.comm_size, 'rank')}"
        if call.sent.peer >= 0:
            details |= {"dest": call.sent.peer, "sendtag": call.sent.tag}
        if call.received.peer >= 0:
            details |= {"source": call.received.peer, "recvtag": call.received.tag}
        track = self._track_of_thread(call.thread)
        return Span(name, track, call.start_ns, call.end_ns, None, details)

    def _track_of_thread(self, thread: int) -> int:
        track = 1 << 29 | zlib.crc32(repr((thread, self.rank)).encode()) >> 3
        if track not in self._named_threads:
            if len(self._named_threads) == ROOM:
                self._named_threads.clear()
            self._named_threads.add(track)
            title = "the main thread" if thread == os.getpid() else f"thread {thread}"
            self.name("thread_name", track, name=f"other calls of {title}")
        return track

    def _slices(self, span: Span) -> list[Event]:
        common = {"ph": "X", **self._on(span.track), "ts": self._at(span.start_ns)}
        lasted = (span.end_ns - span.start_ns) / 1000
        slices = [{**common, "name": span.name, "dur": lasted, "args": span.details}]
        if span.waited_ns is not None:
            span.details["waited_us"] = waited = span.waited_ns / 1000
            if span.waited_ns >= SHORTEST_WAIT_DRAWN_NS:
                slices.append({**common, "name": "waiting", "dur": waited})
        return slices

    def _on(self, track: int) -> Event:
        return {"pid": self.pid, "tid": track}

    def _at(self, monotonic_ns: int) -> float:
        return (monotonic_ns + self.offset_ns) / 1000


def _plan_details(event: Any) -> dict[str, Any]:
    executor, levels, link = labels.get(event.label, ("", (), ""))
    return {"call": event.call, "executor": executor, "algorithm": ", ".join(levels), "link": link}


@cache
def _name_site(number: int) -> tuple[str, dict[str, str]]:
    """The call's name, and the arguments that say where it is made."""
    if not (text := lib.hccl_describe_site(number)):
        return "call", {}
    call, address, python = read_json(ffi.string(text))
    lib.hccl_free_text(text)
    compiled = _symbols.frames([tuple(address)] if address else [])
    site = find_site(compiled, [Frame(*each) for each in python])
    return call_name(call, is_python=not address), {"site": printable(str(site))} if site else {}


def _take_from_c(
    take: Callable[..., int], room: Any, convert: Callable[[Any], Span]
) -> tuple[list[Span], int]:
    """The oldest calls, and how many were lost before them."""
    overwritten = ffi.new("uint64_t *")
    count = take(room, len(room), overwritten)
    return list(map(convert, room[0:count])), overwritten[0]


def _take(queue: deque[Any], most: int) -> list[Any]:
    return [queue.popleft() for _ in range(min(most, len(queue)))]


_tracer: Tracer | None = None
_symbols = Symbols()
_starting = threading.Lock()


def current() -> Tracer | None:
    return _tracer


def start(file: TraceFile) -> Tracer:
    """A process keeps its first tracer."""
    global _tracer
    with _starting:
        _tracer = _tracer or Tracer(file)
        return _tracer


def name_tracks(key: int, rank: int, size: int, name: str) -> None:
    assert _tracer is not None
    title = f"{name or 'communicator'} {key >> 46:04x}"
    title += f", rank {rank} of {size}"
    _tracer.name("thread_name", _tracer.track(key), name=title)
    _tracer.name("thread_name", _tracer.track(key, True), name=f"{title}: transfers")


def note_access(key: int, name: str, nbytes: int, start: int, end: int, waited: int) -> None:
    """For puts and gets, which C does not see. Times are in nanoseconds."""
    if _tracer:
        _tracer.transfers_dropped += len(_tracer.transfers) == ROOM
        details = {"engine": "host", "bytes": nbytes}
        _tracer.transfers.append(Span(name, _tracer.track(key, True), start, end, waited, details))


def finish() -> None:
    if _tracer:
        _tracer.finish()
