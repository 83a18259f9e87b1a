"""The first messages of a set-up. Ranks that may give up learn here whether any has.

The ranks' entries are joined by a bitwise or, since an Allgather may send to every rank.
"""

import atexit
import math
import struct
import sys
from typing import Any

from mpi4py import MPI

from hccl_mpi.errors import CollectiveTimeout, HcclError
from hccl_mpi.formatting import format_ranks
from hccl_mpi.native import entry, lib
from hccl_mpi.records import NamedTuple
from hccl_mpi.runtime import finalize, interposition, job
from hccl_mpi.runtime.fabric import fabrics

# Its size never changes, so that other versions can read it. A bit for each rank follows, set by
# those that lack the interposer. csrc/interpose/decline.c sends one.
_ROW = struct.Struct("<8q")


class JobStaysWithMpi(HcclError):
    """Some rank runs a compiled program, and not all ranks can take compiled code's calls."""


class RankEntry(NamedTuple):
    """One rank's entry in the exchange."""

    config: int  # A digest; 0 from a rank that has a problem.
    fabric: int
    key: int
    is_common: bool


class Agreement(NamedTuple):
    have_one_fabric: bool
    key: int  # Rank 0's.
    is_common: bool  # On all ranks.


class _Row(NamedTuple):
    """A number is the same on all ranks if no bit is set both in it and in its complement."""

    needs_interposer: int
    has_timeout: int
    has_keywords: int
    key: int
    config: int
    config_complement: int
    fabric: int
    fabric_complement: int


def exchange_configs(
    comm: MPI.Intracomm, own: RankEntry, timeout: float | None
) -> Agreement | None:
    """None unless all ranks have the same configuration."""
    rank = comm.Get_rank()
    flags = interposition.is_needed, bool(timeout), not own.is_common
    row = _Row(*flags, 0 if rank else own.key, own.config, ~own.config, own.fabric, ~own.fabric)
    sent = _ROW.pack(*row) + _own_bit(comm, not interposition.address)
    joined = bytearray(len(sent))
    requests = [comm.Iallreduce([sent, MPI.BYTE], [joined, MPI.BYTE], MPI.BOR)]
    timed_out = not _ends_within(requests[0], timeout)
    row, gave_up = _Row(*_ROW.unpack_from(joined)), _own_bit(comm, timed_out)
    if not timed_out and row.needs_interposer:
        _check_interposers(_ranks_in(joined[_ROW.size :]), rank)
    if not timed_out and (row.config & row.config_complement or not own.config):
        return None
    if timed_out or row.has_timeout:
        # A latecomer would else go on to calls that block, with no one to meet it.
        requests.append(comm.Iallreduce(MPI.IN_PLACE, [gave_up, MPI.BYTE], MPI.BOR))
        if timed_out or not _ends_within(requests[1], timeout):
            raise _give_up([requests, sent, joined, gave_up], timeout or 0)
    if any(gave_up):
        ranks = format_ranks(_ranks_in(gave_up))
        message = f"{ranks} timed out before all ranks came to set the communicator up"
        raise CollectiveTimeout(message)
    return Agreement(not row.fabric & row.fabric_complement, row.key, not row.has_keywords)


def _own_bit(comm: MPI.Intracomm, is_set: bool) -> bytearray:
    return bytearray((is_set << comm.Get_rank()).to_bytes(-(-comm.Get_size() // 8), "little"))


def _ranks_in(bits: bytearray) -> list[int]:
    return [8 * at + bit for at, byte in enumerate(bits) for bit in range(8) if byte >> bit & 1]


def _check_interposers(lacking: list[int], own_rank: int) -> None:
    if lacking:
        ranks = format_ranks(lacking)
        why = interposition.why_not or f"compiled code's calls pass us by on {ranks}"
        interposition.address, interposition.why_not = 0, why
        if own_rank == lacking[0]:
            print(f"hccl_mpi: all calls stay with MPI, because {why}", file=sys.stderr)
        raise JobStaysWithMpi(f"the job's compiled programs stay with MPI, because {why}")


def _ends_within(request: MPI.Request, timeout: float | None) -> bool:
    return bool(entry.wait_until(request.Test, timeout or math.inf))


def _give_up(in_use: list[Any], timeout: float) -> CollectiveTimeout:
    entry.keep_forever(in_use)  # MPI cannot cancel a collective.
    lib.hccl_limit_finalize(max(finalize.SECONDS_AFTER_TIMEOUT, timeout))
    atexit.register(_abort_if_left_alone, in_use[0][-1])
    return CollectiveTimeout(
        f"not all ranks came within {timeout:g} s to set the communicator up. Every rank "
        "must call hccl_mpi.Comm(), or be started by the launcher"
    )


def _abort_if_left_alone(last_request: MPI.Request) -> None:
    """With no fabric, nothing of ours limits the wait in MPI_Finalize."""
    is_exposed = finalize.uncaught_exception() and not fabrics and not MPI.Is_finalized()
    if is_exposed and not _ends_within(last_request, finalize.SECONDS_AFTER_UNCAUGHT_ERROR):
        (MPI.COMM_WORLD if MPI.Is_initialized() else job.own_process()).Abort(1)
