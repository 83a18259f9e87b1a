"""The selector for one host. The first rule that covers a call, and can run it, decides.

A rule cannot run if its link is missing, if strict mode bars its executor, or if its scratch does
not fit. When none is left, the cost model decides.
"""

from hccl_mpi.executors.call import KIB, Link, Rule, up_to
from hccl_mpi.schedule.collectives import SINGLE_BLOCK, Collective

C = Collective
SHARED, P2P = Link.shared_memory, Link.p2p
BLOCKWISE = frozenset(C) - SINGLE_BLOCK
SUMS = (C.ALLREDUCE, C.REDUCE)
SCANS = (C.SCAN, C.EXSCAN)
ALLGATHERS = (C.ALLGATHER, C.ALLGATHERV)
REDUCE_SCATTERS = (C.REDUCE_SCATTER_BLOCK, C.REDUCE_SCATTER)

ONE_ROUND = "one round, straight to the reader"
FEW_MESSAGES = "small data, so the fewest messages"
SHARED_WORK = "every rank sums one slice of the vector"

RULES = (
    Rule(list(C), "single", P2P, "one rank only copies", 4096 * KIB, 1, ranks=up_to(1)),
    Rule(SUMS, "mesh_one_shot", SHARED, ONE_ROUND, 64 * KIB, ranks=up_to(2)),
    Rule(SUMS, "mesh_one_shot", SHARED, ONE_ROUND, 64 * KIB, nbytes=up_to(8 * KIB)),
    Rule(SUMS, "mesh_two_shot", SHARED, SHARED_WORK),
    Rule([C.BCAST], "mesh_one_shot", SHARED, "the root stages its data once for all", 64 * KIB),
    Rule(SCANS, "mesh", SHARED, ONE_ROUND, 64 * KIB, nbytes=up_to(8 * KIB)),
    Rule(SCANS, "ring", SHARED, "a pipeline with one sum for each rank", 64 * KIB, 4),
    Rule([*BLOCKWISE, C.BARRIER], "mesh", SHARED, ONE_ROUND, 64 * KIB),
    Rule([C.ALLREDUCE], "recursive_doubling", P2P, FEW_MESSAGES, nbytes=up_to(8 * KIB)),
    Rule([C.REDUCE], "tree", P2P, FEW_MESSAGES, nbytes=up_to(32 * KIB)),
    Rule(SUMS, "mesh_two_shot", P2P, SHARED_WORK, 1024 * KIB),
    Rule([C.BCAST], "tree", P2P, "each rank receives the data once", 512 * KIB),
    Rule(SCANS, "recursive_doubling", P2P, FEW_MESSAGES, nbytes=up_to(8 * KIB)),
    Rule(SCANS, "ring", P2P, "a pipeline with one sum for each rank", lanes=4),
    Rule([*ALLGATHERS, *REDUCE_SCATTERS], "nhr", P2P, FEW_MESSAGES, nbytes=up_to(4 * KIB)),
    Rule([C.BARRIER], "dissemination", P2P, "the fewest rounds of single messages"),
    Rule(BLOCKWISE, "mesh", P2P, ONE_ROUND, 512 * KIB),
)
