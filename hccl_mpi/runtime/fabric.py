"""The private communicators that all traffic uses.

One pair serves every communicator whose ranks it contains, and lasts until MPI ends. So making
a communicator uses up none of MPI's contexts, and freeing one never involves its peers.
"""

import os
import secrets
import threading
from collections import defaultdict
from collections.abc import Sequence
from enum import IntEnum
from typing import NamedTuple

from mpi4py import MPI

from hccl_mpi._native import ffi, lib
from hccl_mpi.runtime import machine
from hccl_mpi.topology.discovery import discover

LANE_BITS = 2
SHORT_BITS = 3
SHORT_CONTEXTS = 1 << SHORT_BITS
MOST_LONG_BITS = 12
SIDE_KIND_BITS = 2

fabrics: list["Fabric"] = []
_PROOF = ffi.new("uint64_t *", secrets.randbits(64))


class SideKind(IntEnum):
    """Python's own messages. The last three are those of batch transfers."""

    HOUSEKEEPING = 0
    WILL_SEND = 1
    WILL_RECEIVE = 2
    DATA = 3


class Member(NamedTuple):
    pid: int
    share: machine.Share
    proof_address: int
    proof: int
    tag_limit: int
    name: int


class Fabric:
    def __init__(self, comm: MPI.Intracomm) -> None:
        """Collective."""
        self.data, self.control = comm.Dup(), comm.Dup()
        for private in self.data, self.control:
            private.Set_errhandler(MPI.ERRORS_RETURN)
        self.group = comm.Get_group()
        self.rank = comm.Get_rank()
        self.topology = discover(self.data)
        members: list[Member] = self.data.allgather(_introduce())
        self.name = members[0].name
        self.pids = [member.pid for member in members]
        self.tag_bits = (min(member.tag_limit for member in members) + 1).bit_length() - 1
        self.crowded = _set_patience(members, self.rank)
        neighbours = self.topology.hosts[self.topology.host_of(self.rank)]
        readable = all(_is_readable(members[neighbour]) for neighbour in neighbours)
        self.single_copy: bool = self.data.allreduce(readable, MPI.LAND)
        self._long_bits = min(MOST_LONG_BITS, self.tag_bits - 8)
        self._free_contexts = set(range(1, SHORT_CONTEXTS + (1 << self._long_bits)))
        self._spoiled_contexts = {0}
        self._lock = threading.RLock()
        if not lib.hccl_add_fabric(self.data.handle, self.control.handle):
            raise MemoryError
        fabrics.append(self)

    def ranks_of(self, group: MPI.Group) -> list[int] | None:
        ranks = group.Translate_ranks(None, self.group)
        return None if MPI.UNDEFINED in ranks else ranks

    def take_context(self) -> int:
        """A context tells this rank which communicator a message is for. 0 if none is left."""
        with self._lock:
            short = (each for each in range(SHORT_CONTEXTS) if each in self._free_contexts)
            context = next(short, 0) or (self._free_contexts.pop() if self._free_contexts else 0)
            self._free_contexts.discard(context)
            return context

    def return_context(self, context: int) -> None:
        with self._lock:
            if context not in self._spoiled_contexts:
                self._free_contexts.add(context)

    def spoil_context(self, context: int) -> None:
        """For one that may have unreceived messages, which a new owner could take for its own."""
        with self._lock:
            self._spoiled_contexts.add(context)
            self._free_contexts.discard(context)

    def tag_layout(self, context: int) -> tuple[int, int]:
        """(prefix, hash mask) of a tag: context, hash of the calls so far, lane.

        The first contexts have short prefixes, which leaves more bits to the hash.
        """
        if context < SHORT_CONTEXTS:
            prefix, bits = context, 1 + SHORT_BITS
        else:
            prefix, bits = 1 << self._long_bits | context - SHORT_CONTEXTS, 1 + self._long_bits
        rest = self.tag_bits - bits
        return prefix << rest, (1 << rest - LANE_BITS) - 1

    @staticmethod
    def side_tag(context: int, kind: SideKind) -> int:
        """For Python's own messages on `data`. They lie in the tags of context 0."""
        return context << SIDE_KIND_BITS | kind


def find_fabric(group: MPI.Group) -> tuple[Fabric, list[int]] | None:
    """Every rank of the group belongs to each fabric that contains it, so all find the same."""
    for fabric in sorted(fabrics, key=lambda each: (-each.topology.size, each.name)):
        if (ranks := fabric.ranks_of(group)) is not None:
            return fabric, ranks
    return None


def _introduce() -> Member:
    address = int(ffi.cast("uintptr_t", _PROOF))
    tag_limit = MPI.COMM_WORLD.Get_attr(MPI.TAG_UB)
    assert isinstance(tag_limit, int)
    name = 1 + secrets.randbits(62)
    return Member(os.getpid(), machine.own_share(), address, _PROOF[0], tag_limit, name)


def _is_readable(member: Member) -> bool:
    found = ffi.new("uint64_t *")
    read = lib.hccl_read_process(member.pid, found, member.proof_address, ffi.sizeof("uint64_t"))
    return bool(read and found[0] == member.proof)


_patience = machine.ROOMY


def _set_patience(members: Sequence[Member], rank: int) -> bool:
    """Returns whether any machine is crowded. A small fabric sees only some of the crowd."""
    global _patience
    shares = defaultdict(list)
    for member in members:
        shares[member.share.kernel].append(member.share)
    found = {kernel: machine.patience(each) for kernel, each in shares.items()}
    _patience = min(_patience, found[members[rank].share.kernel])
    lib.hccl_set_patience(*_patience)
    return any(each != machine.ROOMY for each in found.values())
