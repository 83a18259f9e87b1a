"""Writes rank 0's log and the JUnit file when the job is about to be aborted.

Rank 0 may be unable to run Python by then. But all ranks have the same results, and those on its
host can open its log.
"""

import fcntl
import os
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from typing import NoReturn

from mpi4py import MPI

from hccl_mpi.drop_in.failure import end_job
from hccl_mpi.native import lib
from hccl_mpi.pytest_plugin.results import Results, summarize
from hccl_mpi.runtime.job import threads_may_call_mpi

SECONDS_FOR_ANOTHER_HOST = 1.5
_TOKEN_BYTES = 16
_END_OF_JOB = 1 << 62


class LastWords:
    def __init__(self, comm: MPI.Intracomm, results: Results) -> None:
        """Collective. pytest must not be capturing."""
        self._comm, self._results = comm, results
        self._own_log, self._own_errors = os.dup(1), os.dup(2)
        # Rank 0's holds a token, and then the number of the last occasion on which a rank wrote.
        self._own_slate = lib.hccl_create_memory_file()
        token = os.urandom(_TOKEN_BYTES)
        with suppress(OSError):
            os.pwrite(self._own_slate, token, 0)
        own = token, *(f"/proc/{os.getpid()}/fd/{n}" for n in (self._own_slate, self._own_log))
        host = MPI.Get_processor_name()
        first_host, self._token, self._slate_path, self._log_path = comm.bcast((host, *own))
        self._rank, self._is_beside_first = comm.Get_rank(), host == first_host
        self._written = -1
        self.tell_first_host: Callable[[str, int], None] | None = None

    def write(self, failure: str, occasion: int) -> None:
        """Only one rank does it for each occasion. Their numbers must grow."""
        if self.write_for_first_rank(failure, occasion) or occasion <= self._written:
            return
        self._written = occasion
        self._write(failure, self._own_log)
        if self.tell_first_host and (threads_may_call_mpi() or MPI.Is_thread_main()):
            self.tell_first_host(failure, occasion)
            end = time.monotonic() + SECONDS_FOR_ANOTHER_HOST
            while time.monotonic() < end:
                self._comm.Iprobe()  # A long message moves only while its sender calls MPI.

    def end_job(self, failure: str, why: str) -> NoReturn:
        self.write(f"{failure}\n\nhccl_mpi: ending the job, because {why}", _END_OF_JOB)
        os.dup2(self._own_errors, 2)  # For the launcher's summary, past pytest's capture.
        sys.stderr = sys.__stderr__
        end_job(1)
        os._exit(1)

    def write_for_first_rank(self, failure: str, occasion: int) -> bool:
        """Returns whether its log is within reach."""
        if not self._is_beside_first:
            return False
        try:
            with open(self._slate_path, "r+b", buffering=0) as slate:
                if slate.read(_TOKEN_BYTES) != self._token:  # Containers may share a host's name.
                    return False
                fcntl.flock(slate, fcntl.LOCK_EX)
                if occasion > int(slate.read() or -1):
                    log = self._open_first_log()
                    self._write(failure, log)
                    os.close(log)
                    os.pwrite(slate.fileno(), b"%d" % occasion, _TOKEN_BYTES)
        except OSError:
            return False
        return True

    def _open_first_log(self) -> int:
        if self._rank == 0:
            return os.dup(self._own_log)
        return os.open(self._log_path, os.O_WRONLY | os.O_APPEND | os.O_NOCTTY)

    def _write(self, failure: str, log: int) -> None:
        reports = self._results.with_failure(failure)
        text = summarize(reports, self._rank)
        try:
            self._results.write_junit(reports)
        except OSError as error:
            text += f"hccl_mpi: could not write the JUnit file: {error}\n"
        with suppress(OSError), open(log, "wb", closefd=False) as stream:
            stream.write(text.encode(errors="backslashreplace"))
