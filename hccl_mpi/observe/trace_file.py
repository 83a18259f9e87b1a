"""One file of Chrome trace JSON that many processes add to, with no messages between them.

It is valid after every addition, so nothing has to happen at the end of a job.
"""

import errno
import fcntl
import json
import os
import secrets
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

LOCK_SECONDS = 10.0  # The holder may be a rank that has been stopped.

# Two bytes serve as locks. Every writer shares the second until it dies, which tells a running
# job's file from an old one.
_WRITING, _IN_USE = 0, 1
_TAIL = b"\n]}\n"


class TraceFile:
    def __init__(self, path: str) -> None:
        """Joins the file's writers, or replaces it if it has none. Raises OSError."""
        self._descriptor = os.open(path, os.O_RDWR | os.O_CREAT, 0o666)
        try:
            with self._writing():
                if self._try_lock(_IN_USE):
                    self._start_afresh()
                fcntl.lockf(self._descriptor, fcntl.LOCK_SH, 1, _IN_USE)
                first_line = os.pread(self._descriptor, 256, 0).partition(b"\n")[0]
            facts = json.loads(first_line + _TAIL)["otherData"]
        except BaseException:
            self.close()
            raise
        self.identity: str = facts["identity"]
        self.origin_ns = int(facts["origin_unix_ns"])

    def add(self, events: Sequence[dict[str, Any]]) -> None:
        text = json.dumps(events, separators=(",", ":"))[1:-1].encode()
        with self._writing():
            end = os.fstat(self._descriptor).st_size - len(_TAIL)
            is_first = os.pread(self._descriptor, 1, end - 1) == b"["
            try:
                self._write((b"\n" if is_first else b",\n") + text + _TAIL, end)
            except OSError:
                os.ftruncate(self._descriptor, end + len(_TAIL))
                self._write(_TAIL, end)
                raise

    def close(self) -> None:
        os.close(self._descriptor)

    def _start_afresh(self) -> None:
        facts = {"identity": secrets.token_hex(8), "origin_unix_ns": str(time.time_ns())}
        os.ftruncate(self._descriptor, 0)
        self._write(f'{{"otherData":{json.dumps(facts)},"traceEvents":['.encode() + _TAIL, 0)

    def _write(self, data: bytes, offset: int) -> None:
        while data:
            written = os.pwrite(self._descriptor, data, offset)
            data, offset = data[written:], offset + written

    def _try_lock(self, byte: int) -> bool:
        try:
            fcntl.lockf(self._descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB, 1, byte)
        except (BlockingIOError, PermissionError):
            return False
        return True

    @contextmanager
    def _writing(self) -> Iterator[None]:
        # A file that keeps growing is merely busy.
        size, deadline = -1, 0.0
        while not self._try_lock(_WRITING):
            if size != (size := os.fstat(self._descriptor).st_size):
                deadline = time.monotonic() + LOCK_SECONDS
            elif time.monotonic() > deadline:
                raise OSError(errno.ETIMEDOUT, "another process keeps it locked")
            time.sleep(0.002)
        try:
            yield
        finally:
            fcntl.lockf(self._descriptor, fcntl.LOCK_UN, 1, _WRITING)
