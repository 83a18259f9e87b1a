"""The first messages of a set-up. Ranks that may give up learn here whether any has."""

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

# Its size never changes, so that other versions can read it. csrc/interpose/decline.c sends one.
_ROW = struct.Struct("<7q")


class JobStaysWithMpi(HcclError):
    """Some rank runs a compiled program, and not all ranks can take compiled code's calls."""


class RankEntry(NamedTuple):
    """One rank's entry in the exchange."""

    config: int  # A digest; 0 from a rank that has a problem.
    fabric: int = 0
    key: int = 0
    is_common: int = 0
    has_timeout: int = 0
    needs_interposer: int = 0
    lacks_interposer: int = 0


def exchange_configs(
    comm: MPI.Intracomm, own: RankEntry, timeout: float | None
) -> list[RankEntry] | None:
    """None unless all ranks have the same configuration."""
    table, gave_up = bytearray(_ROW.size * comm.Get_size()), bytearray(comm.Get_size())
    row = _ROW.pack(*own[:4], bool(timeout), interposition.is_needed, not interposition.address)
    requests = [comm.Iallgather([row, MPI.BYTE], [table, MPI.BYTE])]
    gave_up[comm.Get_rank()] = timed_out = not _ends_within(requests[0], timeout)
    entries = [RankEntry(*row) for row in _ROW.iter_unpack(table)]
    if not timed_out and any(each.needs_interposer for each in entries):
        _check_interposers(entries, comm.Get_rank())
    if not timed_out and not (own.config and all(each.config == own.config for each in entries)):
        return None
    if timed_out or any(each.has_timeout for each in entries):
        # A latecomer would else go on to calls that block, with no one to meet it.
        requests.append(comm.Iallgather(MPI.IN_PLACE, [gave_up, MPI.BYTE]))
        if timed_out or not _ends_within(requests[1], timeout):
            raise _give_up([requests, row, table, gave_up], timeout or 0)
    if any(gave_up):
        ranks = format_ranks(rank for rank, has in enumerate(gave_up) if has)
        message = f"{ranks} timed out before all ranks came to set the communicator up"
        raise CollectiveTimeout(message)
    return entries


def _check_interposers(entries: list[RankEntry], own_rank: int) -> None:
    if ranks := [rank for rank, each in enumerate(entries) if each.lacks_interposer]:
        why = interposition.why_not or f"compiled code's calls pass us by on {format_ranks(ranks)}"
        interposition.address, interposition.why_not = 0, why
        if own_rank == ranks[0]:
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
