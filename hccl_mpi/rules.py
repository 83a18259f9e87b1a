"""The selector's rules for one host. The first rule that covers a call, and can run it, decides.

A rule cannot run if its link is missing, if strict mode bars its executor, or if its scratch does
not fit. When none is left, the cost model decides. C follows the rules too, so they lie below the
executors and the selector, which many jobs never load.
"""

from collections.abc import Collection
from functools import partial

from hccl_mpi.native import lib
from hccl_mpi.records import NamedTuple
from hccl_mpi.schedule.call import KIB, MIB, Call
from hccl_mpi.schedule.collectives import (
    ALLGATHERS,
    REDUCE_SCATTERS,
    SCANS,
    SINGLE_BLOCK,
    Collective,
)
from hccl_mpi.schedule.program import LinkKind

ENDLESS = 1 << 80
ALIGNMENT: int = lib.HCCL_ALIGNMENT
# A chunk with gaps needs a copy on its way through MPI: each lane has room for one each way.
PACKING_ROOMS = 2
# From here on, data crosses between dies and between pods as seldom as it can.
LARGE_CALL = 256 * KIB
# Larger outputs would only push the inputs out of the cache, so they are written past it.
STREAMING_BYTES = 8 * MIB


class Choice(NamedTuple):
    executor: str
    link: LinkKind
    slice_bytes: int  # The preferred window of one block.
    lanes: int


class Rule(NamedTuple):
    """A choice for calls on one host. A condition that is None holds either way."""

    collectives: Collection[Collective]
    executor: str
    link: LinkKind
    reason: str
    slice_bytes: int = 256 * KIB
    lanes: int = 2
    nbytes: range = range(ENDLESS)
    ranks: range = range(ENDLESS)
    oversubscribed: bool | None = None
    whole_blocks: bool | None = None

    @property
    def choice(self) -> Choice:
        return Choice(self.executor, self.link, self.slice_bytes, self.lanes)

    def covers(self, call: Call) -> bool:
        return (
            call.collective in self.collectives
            and call.nbytes in self.nbytes
            and call.size in self.ranks
            and call.offers(self.link)
            and self.oversubscribed in (None, call.oversubscribed)
            and self.whole_blocks in (None, call.whole_blocks)
        )


def up_to(highest: int) -> range:
    return range(highest + 1)


def at_least(lowest: int) -> range:
    return range(lowest, ENDLESS)


C = Collective
SHARED, P2P = LinkKind.shared_memory, LinkKind.p2p
BLOCKWISE = frozenset(C) - SINGLE_BLOCK
ALLREDUCE, REDUCE, BARRIER = [C.ALLREDUCE], [C.REDUCE], [C.BARRIER]
SUMS, ONE_WAY = (C.ALLREDUCE, C.REDUCE), (C.REDUCE, C.BCAST)
SCATTERS, GATHERS = (C.SCATTER, C.SCATTERV), (C.GATHER, C.GATHERV)
ALLTOALLS = (C.ALLTOALL, C.ALLTOALLV)
PAIR, FEW, MANY = up_to(2), up_to(16), at_least(17)
FULL_RINGS = up_to(33)  # On larger hosts they are smaller than 1 MiB.
LONG_SLICES = up_to(9)  # A ring holds 128 KiB for each peer.
MIDDLING, LARGE = range(256 * KIB, 8 * MIB), at_least(256 * KIB)

ONE_ROUND = "one round, straight to the reader"
OVERLAP = "one round in short slices, so that the reader starts while the writer goes on"
FEW_MESSAGES = "small data, so the fewest messages"
FEW_TURNS = "ranks share cores, so one of them does all the work in one turn"
ONE_TURN = "ranks share cores, and one round takes only one turn of each"
SHARED_WORK = "every rank sums one slice of the vector"
PIPELINE = "a pipeline with one sum for each rank"
FEW_OPS = "a user's op is slow, so the fewest calls of it"


def _for_a_users_op(link: LinkKind) -> tuple[Rule, ...]:
    """On shared cores all ranks' calls of the op count, and else those that follow each other."""
    rule = partial(Rule, link=link, reason=FEW_OPS, whole_blocks=True)
    return (
        rule(SUMS, "mesh_one_shot", ranks=PAIR),
        rule(ALLREDUCE, "star", nbytes=up_to(64 * KIB), ranks=FEW, oversubscribed=True),
        rule(ALLREDUCE, "tree", oversubscribed=True),
        rule(ALLREDUCE, "recursive_doubling"),
        rule(REDUCE, "tree"),
        rule(SCANS, "ring", oversubscribed=True),
        rule(SCANS, "recursive_doubling"),
    )


_THROUGH_SHARED_MEMORY = (
    Rule(ALLREDUCE, "mesh_two_shot", SHARED, SHARED_WORK, MIB, 1, MIDDLING, PAIR),
    Rule(ONE_WAY, "mesh_one_shot", SHARED, OVERLAP, 32 * KIB, 4, up_to(128 * KIB), PAIR),
    Rule(ONE_WAY, "mesh_one_shot", SHARED, OVERLAP, 64 * KIB, 2, up_to(512 * KIB), PAIR),
    Rule(SUMS, "mesh_one_shot", SHARED, ONE_ROUND, 128 * KIB, ranks=PAIR),
    # On more ranks, its many messages slow a series of nonblocking calls down.
    Rule(
        ALLREDUCE,
        "mesh_one_shot",
        SHARED,
        ONE_TURN,
        nbytes=up_to(32 * KIB),
        ranks=up_to(4),
        oversubscribed=True,
    ),
    Rule(
        ALLREDUCE, "star", SHARED, FEW_TURNS, 128 * KIB, nbytes=up_to(64 * KIB), oversubscribed=True
    ),
    # Where ranks share cores, each slice costs every rank a turn, so the slices fill the rings.
    Rule(REDUCE, "mesh_one_shot", SHARED, FEW_TURNS, 256 * KIB, 1, ranks=FEW, oversubscribed=True),
    Rule(
        SUMS, "mesh_two_shot", SHARED, SHARED_WORK, MIB, 1, LARGE, FULL_RINGS, oversubscribed=True
    ),
    Rule(SUMS, "mesh_two_shot", SHARED, SHARED_WORK, 256 * KIB, 1, MIDDLING, oversubscribed=True),
    Rule(SUMS, "mesh_one_shot", SHARED, ONE_ROUND, nbytes=up_to(4 * KIB), ranks=FEW),
    Rule(ALLREDUCE, "recursive_doubling", SHARED, FEW_MESSAGES, nbytes=up_to(4 * KIB)),
    Rule(REDUCE, "tree", SHARED, FEW_MESSAGES, nbytes=up_to(4 * KIB)),
    Rule(SUMS, "mesh_two_shot", SHARED, SHARED_WORK, 512 * KIB),
    Rule([C.BCAST], "mesh_one_shot", SHARED, ONE_ROUND, 128 * KIB, 1, ranks=PAIR),
    Rule([C.BCAST], "mesh_one_shot", SHARED, "the root stages its data once for all", 256 * KIB),
    Rule(SCANS, "mesh", SHARED, ONE_ROUND, 64 * KIB, nbytes=up_to(8 * KIB), ranks=FEW),
    Rule(SCANS, "recursive_doubling", SHARED, FEW_MESSAGES, nbytes=up_to(8 * KIB)),
    Rule(SCANS, "ring", SHARED, PIPELINE, 64 * KIB, 4),
    Rule(BARRIER, "star", SHARED, FEW_TURNS, ranks=MANY, oversubscribed=True),
    Rule([*BLOCKWISE, C.BARRIER], "mesh", SHARED, ONE_ROUND, 256 * KIB, 1, ranks=PAIR),
    # What a rank stages in one round must fit its ring. In a gather that is only one block.
    Rule(GATHERS, "mesh", SHARED, ONE_ROUND, 256 * KIB),
    Rule(ALLGATHERS, "mesh", SHARED, ONE_ROUND, 256 * KIB, ranks=FULL_RINGS),
    Rule([*BLOCKWISE, C.BARRIER], "mesh", SHARED, ONE_ROUND, 128 * KIB, ranks=LONG_SLICES),
    Rule([*BLOCKWISE, C.BARRIER], "mesh", SHARED, ONE_ROUND, 32 * KIB, ranks=FULL_RINGS),
    Rule([*BLOCKWISE, C.BARRIER], "mesh", SHARED, ONE_ROUND, 8 * KIB, ranks=up_to(72)),
    Rule([*BLOCKWISE, C.BARRIER], "mesh", SHARED, ONE_ROUND, 3 * KIB, ranks=up_to(128)),
    Rule([*BLOCKWISE, C.BARRIER], "mesh", SHARED, ONE_ROUND, KIB),
)

_POINT_TO_POINT = (
    Rule(SUMS, "mesh_one_shot", P2P, ONE_ROUND, nbytes=up_to(128 * KIB), ranks=PAIR),
    Rule(ALLREDUCE, "star", P2P, FEW_TURNS, nbytes=up_to(8 * KIB), ranks=FEW, oversubscribed=True),
    Rule(ALLREDUCE, "tree", P2P, FEW_MESSAGES, nbytes=up_to(128 * KIB), oversubscribed=True),
    Rule(ALLREDUCE, "recursive_doubling", P2P, FEW_MESSAGES, nbytes=up_to(8 * KIB)),
    Rule(ALLREDUCE, "halving_doubling", P2P, FEW_MESSAGES, nbytes=up_to(128 * KIB)),
    Rule(REDUCE, "tree", P2P, FEW_MESSAGES, nbytes=up_to(32 * KIB)),
    Rule(SUMS, "mesh_two_shot", P2P, SHARED_WORK, MIB, ranks=PAIR),
    Rule(SUMS, "mesh_two_shot", P2P, SHARED_WORK, 2 * MIB),
    Rule([C.BCAST], "tree", P2P, "each rank receives the data once", 2 * MIB),
    Rule(SCANS, "recursive_doubling", P2P, FEW_MESSAGES, nbytes=up_to(8 * KIB)),
    Rule(SCANS, "ring", P2P, PIPELINE, lanes=4),
    Rule([*ALLGATHERS, *REDUCE_SCATTERS], "nhr", P2P, FEW_MESSAGES, nbytes=up_to(4 * KIB)),
    Rule(BARRIER, "dissemination", P2P, "the fewest rounds of single messages"),
    Rule(REDUCE_SCATTERS, "mesh", P2P, ONE_ROUND, 512 * KIB),
    Rule(BLOCKWISE, "mesh", P2P, ONE_ROUND, 2 * MIB),
)

RULES = (
    Rule(list(C), "single", P2P, "one rank only copies", 4 * MIB, 1, ranks=up_to(1)),
    *_for_a_users_op(SHARED),
    *_for_a_users_op(P2P),
    *_THROUGH_SHARED_MEMORY,
    *_POINT_TO_POINT,
)


def races_links(collective: Collective, size: int, link: LinkKind) -> bool:
    """For blocks with one reader, whom the sender waits for anyway. A single copy would make it
    wait, and some programs count on a root that runs ahead."""
    if link is not LinkKind.shared_memory:
        return False
    if collective in ALLGATHERS:
        return size == 2
    return collective in ALLTOALLS


def unsliced_past(collective: Collective, size: int, link: LinkKind, oversubscribed: bool) -> int:
    """If a rank has more bytes for its peers, each reads its block in one go. 0 means never.

    The kernel's copy wins once the data outgrows the caches. It wins earlier where slices are
    short, or where it spares a root from staging for readers that have cores of their own. The
    root of a Gather reads all blocks itself, and a ring is faster to read than another process.
    """
    if link is LinkKind.p2p:
        return 0
    has_short_slices = size not in LONG_SLICES
    if size == 2 and collective in (*ALLTOALLS, *ALLGATHERS):
        return 6 * MIB
    if collective in ALLTOALLS:
        return 256 * KIB if has_short_slices else 4 * MIB
    if collective is C.SCATTER and (has_short_slices or (size > 2 and not oversubscribed)):
        return 256 * KIB
    # The rings of two lanes hold this much, so a root that could run ahead still does.
    return 2 * MIB if collective in SCATTERS else 0


def neighborhood_choice(call: Call) -> Choice:
    """For all neighbourhood collectives. Neighbours must agree, so no rank's degree has a say."""
    if not call.shared_memory:
        link, wanted, lanes = P2P, 2 * MIB, 2
    else:
        link, wanted, lanes = SHARED, 128 * KIB, 4 if call.topology.host_count > 1 else 1
    fitting = call.buffer_size // (PACKING_ROOMS * lanes)
    return Choice("mesh", link, max(1, min(wanted, fitting) // ALIGNMENT) * ALIGNMENT, lanes)


def neighborhood_unsliced_past(call: Call, gathers: bool) -> int:
    """As `unsliced_past`. Between hosts, the network would stand idle during the reads."""
    if not call.single_copy or call.topology.host_count > 1:
        return 0
    # On shared cores each slice costs a turn. But in a gather, one staging serves all readers.
    return MIB if call.oversubscribed and not gathers else 4 * MIB
