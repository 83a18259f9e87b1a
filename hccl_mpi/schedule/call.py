"""What executors and the selector know of a call."""

from hccl_mpi.native import lib
from hccl_mpi.records import NamedTuple
from hccl_mpi.schedule.collectives import REDUCING, Collective, block_count
from hccl_mpi.schedule.program import LinkKind
from hccl_mpi.topology import Topology
from hccl_mpi.topology.profile import Profile

KIB = 1 << 10
MIB = 1 << 20
DEFAULT_BUFFER_SIZE = 16 * MIB
LARGE_JOB_RANKS = 4096


class Call(NamedTuple):
    """Only what all ranks know alike, so that they all decide alike."""

    collective: Collective
    topology: Topology
    nbytes: int  # All blocks together, rounded up to a power of two; 0 if not known to all.
    root: int = 0
    shared_memory: bool = True
    single_copy: bool = False
    oversubscribed: bool = False  # Some host has more ranks than cores.
    strict: bool = False
    buffer_size: int = DEFAULT_BUFFER_SIZE
    op_kind: int = lib.HCCL_KERNEL_OR_NO_OP
    mpi_splits_user_ops: bool = False  # In a long Allreduce, if the op commutes.
    profile: Profile = Profile()

    @property
    def whole_blocks(self) -> bool:
        """Some users' ops take the vector for one operand, as Heat's argmax does, and MPIs mostly
        let them."""
        return self.op_kind in (lib.HCCL_COMMUTES, lib.HCCL_DOES_NOT_COMMUTE)

    @property
    def size(self) -> int:
        return self.topology.size

    @property
    def blocks(self) -> int:
        return block_count(self.collective, self.size)

    @property
    def block_bytes(self) -> int:
        return -(-self.nbytes // self.blocks)

    @property
    def needs_order(self) -> bool:
        return self.strict and self.collective in REDUCING

    @property
    def needs_one_pass(self) -> bool:
        """In strict mode half types are rounded only once."""
        return self.needs_order and self.op_kind == lib.HCCL_ROUNDS_TO_HALF

    def offers(self, link: LinkKind) -> bool:
        return link is LinkKind.p2p or bool(getattr(self, link))
