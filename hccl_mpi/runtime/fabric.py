"""The transports of this process: a pair of private communicators, and shared memory.

One fabric serves every communicator whose ranks it contains, and lasts until MPI ends. So making
a communicator takes no memory to share and none of MPI's contexts, and freeing one never involves
its peers.
"""

import os
import time
from array import array
from collections import defaultdict
from collections.abc import Sequence

from mpi4py import MPI

from hccl_mpi.native import entry, ffi, lib
from hccl_mpi.records import NamedTuple
from hccl_mpi.runtime import interposition, job, machine
from hccl_mpi.runtime.shared_memory import RING_SIZES, OwnFile, SegmentHandle, Segments
from hccl_mpi.topology import Topology
from hccl_mpi.topology.discovery import discover
from hccl_mpi.topology.object_allgather import allgather, allgather_in_rounds
from hccl_mpi.topology.profile import Profile, assumed_profile

fabrics: list["Fabric"] = []
between_jobs: set["Fabric"] = set()  # Those in use that have spawned or connected processes.
wishes: list[str] = []  # For reports at the job's end. profiling.py sets them.
_PROOF = ffi.new("uint64_t *", machine.random_name())


class Member(NamedTuple):
    pid: int
    share: machine.Share
    proof_address: int
    proof: int
    tag_limit: int
    name: int
    segment: SegmentHandle | None
    has_threads: bool
    interposes: bool
    has_open_mpis_fortran: bool
    board: int  # Its descriptor, or -1.
    wishes: list[str]
    time_ns: int


class Fabric:
    is_jobs: bool

    def __init__(self, comm: MPI.Intracomm, wants_sharing: bool) -> None:
        """Collective."""
        self.data, self.control = job.private_duplicate(comm), job.private_duplicate(comm)
        self.group = self.data.Get_group()
        self.rank = comm.Get_rank()
        self.is_retired = False
        self.wants_sharing = wants_sharing
        self.topology = discover(self.data)
        host = self.topology.hosts[self.topology.host_of(self.rank)]
        self.place_on_host = {member: place for place, member in enumerate(host)}
        segments, trouble = _make_segments(len(host)) if wants_sharing else (None, "")
        in_job = job.ranks_in_job(comm)
        is_whole_job = in_job == list(range(job.everyone().Get_size()))
        # The monitor reaches the other ranks through it.
        self.is_jobs = is_whole_job and not any(each.is_jobs for each in fabrics)
        self.board = _make_board() if self.is_jobs else None
        members: list[Member] = allgather_in_rounds(self.data, _introduce(segments, self.board))
        self.boards = [member.board for member in members]
        self.wishes = next((member.wishes for member in members if any(member.wishes)), [])
        self.made_at_ns = members[0].time_ns
        self.profile = _assume_profile(self.data, self.topology)
        self.name = members[0].name
        self.pids = [member.pid for member in members]
        self.has_threads = [member.has_threads for member in members]
        self.tag_bits = (min(member.tag_limit for member in members) + 1).bit_length() - 1
        self.oversubscribed = _set_wait_policy(members, self.rank)
        joins_jobs = MPI.UNDEFINED in in_job
        # A served session lives as long as its handle, which would keep two jobs joined.
        self.interposes = all(member.interposes for member in members) and not joins_jobs
        self.has_open_mpis_fortran = any(member.has_open_mpis_fortran for member in members)
        self.transports = lib.hccl_add_fabric(
            self.data.handle, self.control.handle, self.tag_bits, joins_jobs
        )
        if not self.transports:
            raise MemoryError
        local_ranks = [members[each] for each in host]
        rings = (each.segment.ring_bytes for each in local_ranks if each.segment)
        self.smallest_ring = min(rings, default=RING_SIZES[0])
        if segments:
            trouble = self._attach(segments, local_ranks)
        can_read = all(map(_is_readable, local_ranks))
        self.single_copy, self.why_unshared = _agree(self.data, can_read, trouble)
        if segments:
            segments.end_offer()
            if self.why_unshared:
                segments.unmap()
        self._segments = None if self.why_unshared else segments
        fabrics.append(self)
        if joins_jobs:
            between_jobs.add(self)

    def leave(self) -> None:
        """Local. Set-up notices if other ranks have kept the fabric."""
        between_jobs.remove(self)
        lib.hccl_leave_fabric(self.transports)
        if self._segments:
            self._segments.unmap()
        self._segments, self.is_retired = None, True

    def _attach(self, segments: Segments, local_ranks: list[Member]) -> str:
        """Returns what went wrong."""
        handles = [each.segment for each in local_ranks if each.segment]
        if len(handles) < len(local_ranks):
            return ""  # That neighbour will say why.
        pids = [each.pid for each in local_ranks]
        try:
            addresses = segments.map_all(pids, handles)
        except OSError as error:
            return f"could not map a neighbour's segment: {error}"
        layout = len(pids), self.place_on_host[self.rank], addresses, pids
        ring_bytes = segments.handle.ring_bytes
        if not lib.hccl_attach_segments(self.transports, *layout, ring_bytes):
            return "ran out of memory"
        return ""

    def ranks_of(self, group: MPI.Group) -> list[int] | None:
        ranks = group.Translate_ranks(None, self.group)
        return None if MPI.UNDEFINED in ranks else ranks


def leave_idle_fabrics() -> None:
    """Those between jobs. Each spawn brings new ranks, whose shared memory would pile up, and which
    could not end before this job does."""
    entry.release_ended()
    for idle in between_jobs - {each.family.fabric for each in entry.sessions()}:
        idle.leave()


def traffic_tag(context: int) -> int:
    """For messages on `data` outside the collectives, as in C (over_mpi/contexts.h)."""
    return int(context << lib.HCCL_TRAFFIC_BITS | lib.HCCL_COLLECTIVE_TRAFFIC)


def find_fabric(group: MPI.Group, wants_sharing: bool) -> tuple[Fabric, list[int]] | None:
    """Every rank of the group belongs to each fabric that contains it, so all find the same."""
    for fabric in sorted(fabrics, key=lambda each: (-each.topology.size, each.name)):
        suits = fabric.wants_sharing >= wants_sharing and not fabric.is_retired
        if suits and (ranks := fabric.ranks_of(group)) is not None:
            return fabric, ranks
    return None


def _assume_profile(comm: MPI.Intracomm, topology: Topology) -> Profile:
    """The slowest host sets the pace."""
    if topology.host_count == 1:
        return Profile()
    from hccl_mpi.runtime.network import own_network

    speaks = topology.host_partition.group_with(comm.Get_rank())[0] == comm.Get_rank()
    networks = list(filter(None, allgather_in_rounds(comm, own_network() if speaks else None)))
    return assumed_profile(min(networks).gbits, all(each.has_rdma for each in networks))


def _make_segments(local_size: int) -> tuple[Segments | None, str]:
    try:
        return Segments(local_size) if local_size > 1 else None, ""
    except OSError as error:
        return None, f"could not make its segment: {error}"


def _make_board() -> OwnFile | None:
    try:
        return OwnFile(lib.HCCL_BOARD_HEADER_BYTES)
    except OSError:
        return None


def _agree(comm: MPI.Intracomm, can_read: bool, trouble: str) -> tuple[bool, str]:
    """Whether all ranks can read their local peers, and the first rank's trouble."""
    least = array("q", [can_read, comm.Get_rank() if trouble else comm.Get_size()])
    comm.Allreduce(MPI.IN_PLACE, least, MPI.MIN)
    all_can_read, first = least.tolist()
    why = f"rank {first} {allgather(comm, trouble)[first]}" if first < comm.Get_size() else ""
    return bool(all_can_read), why


def _introduce(segments: Segments | None, board: OwnFile | None) -> Member:
    proof = int(ffi.cast("uintptr_t", _PROOF)), _PROOF[0]
    name, handle = machine.random_name(), segments.handle if segments else None
    # A thread that failed to start only later would leave MPI's own Waitall waiting for good.
    has_threads = job.threads_may_call_mpi() and lib.hccl_start_aicpu()
    return Member(
        os.getpid(),
        machine.own_share(),
        *proof,
        job.tag_limit(),
        name,
        handle,
        has_threads,
        bool(interposition.address),
        interposition.has_open_mpis_fortran(),
        board.descriptor if board else -1,
        wishes,
        time.time_ns(),
    )


def _is_readable(member: Member) -> bool:
    found = ffi.new("uint64_t *")
    read = lib.hccl_read_process(member.pid, found, member.proof_address, ffi.sizeof("uint64_t"))
    return bool(read and found[0] == member.proof)


_wait_policy, _has_spare_core = machine.DEDICATED, True


def _set_wait_policy(members: Sequence[Member], rank: int) -> bool:
    """Returns whether any machine is oversubscribed. A small fabric sees only some of the ranks."""
    global _wait_policy, _has_spare_core
    shares = defaultdict(list)
    for member in members:
        shares[member.share.kernel].append(member.share)
    found = {kernel: machine.wait_policy(each) for kernel, each in shares.items()}
    _wait_policy = min(_wait_policy, found[members[rank].share.kernel])
    lib.hccl_set_wait_policy(*_wait_policy)
    own = members[rank].share
    _has_spare_core &= machine.has_spare_core(own, shares[own.kernel])
    lib.hccl_set_spare_core(_has_spare_core)
    return any(each != machine.DEDICATED for each in found.values())
