"""HCCL's words for operators, algorithms and executors, and what they mean here.

Every key is in lower case.
"""

from hccl_mpi.records import NamedTuple
from hccl_mpi.schedule.collectives import Collective
from hccl_mpi.schedule.program import LinkKind

_C = Collective

# Point-to-point calls have no algorithm to choose, so their words bind nothing.
OPERATORS: dict[str, tuple[Collective, ...]] = {
    **{collective.name.lower().replace("_", ""): (collective,) for collective in Collective},
    "allgather": (_C.ALLGATHER, _C.ALLGATHERV),
    "reducescatter": (_C.REDUCE_SCATTER_BLOCK, _C.REDUCE_SCATTER),
    "reducescatterv": (_C.REDUCE_SCATTER,),
    "alltoall": (_C.ALLTOALL, _C.ALLTOALLV),
    "send": (),
    "receive": (),
    "sendrecv": (),
}
OPERATOR_SYNONYMS = {"broadcast": "bcast", "alltoallvc": "alltoallv"}

AUTOMATIC = "auto"
UNSET = ("na", "null")
SYNONYMS = {"fullmesh": "mesh", "h-d_r": "halving_doubling", "rhd": "halving_doubling"}
# What a word stands for in a collective that has no algorithm of that very name.
_STAND_INS = {
    "mesh": ("mesh_one_shot", "mesh_two_shot"),
    "halving_doubling": ("tree", "recursive_doubling"),
    "bruck": ("nb",),
}
# HCCL takes these for every operator and level, whether or not it can run them there.
HCCL_ALGORITHMS = frozenset(
    {"ring", "pipeline", "mesh", "halving_doubling", "pairwise", "nhr", "nhr_v1", "nb"}
    | {"ahc", "ahc_broke"}
)
# At level 1 these name a whole executor.
SPANNING = ("ahc", "ahc_broke", "pipeline")


def family(word: str, known: list[str]) -> list[str]:
    """Those of the known algorithms that `word` allows."""
    if word in known:
        return [word]
    return [name for name in _STAND_INS.get(word, ()) if name in known]


class Counterpart(NamedTuple):
    hccl_name: str
    collective: Collective
    executor: str
    link: LinkKind | None = None
    level0: str | None = None


COUNTERPARTS = (
    Counterpart("ReduceMesh1D", _C.REDUCE, "mesh_one_shot"),
    Counterpart("ReduceMesh1DTwoShot", _C.REDUCE, "mesh_two_shot"),
    Counterpart("ReduceNHR", _C.REDUCE, "nhr"),
    Counterpart("ReduceAicpuReduceNHR", _C.REDUCE, "gather_reduce_nhr"),
    Counterpart("AivReduceMesh1D", _C.REDUCE, "mesh_two_shot", LinkKind.shared_memory),
    Counterpart("CcuReduceMesh1D", _C.REDUCE, "mesh_one_shot"),
    Counterpart("CcuReduceMesh1DMem2Mem", _C.REDUCE, "mesh_two_shot", LinkKind.shared_memory),
    Counterpart("CcuReduceNHR1DMem2Mem", _C.REDUCE, "nhr", LinkKind.shared_memory),
    Counterpart("ScatterSingle", _C.SCATTER, "single"),
    Counterpart("ScatterComm", _C.SCATTER, "nhr"),
    Counterpart("ScatterMesh", _C.SCATTER, "hierarchical", level0="mesh"),
    Counterpart("ScatterRing", _C.SCATTER, "hierarchical", level0="ring"),
    Counterpart("ScatterRingFor91093", _C.SCATTER, "hierarchical", level0="ring"),
)


def counterpart(word: str) -> Counterpart | None:
    """Takes HCCL's name with or without the word Executor, and Reduce's without that word."""
    if word == "nhr":  # That is every collective's NHR, and not just ReduceNHR.
        return None
    word = word.removesuffix("executor")
    for each in COUNTERPARTS:
        name = each.hccl_name.lower()
        if word in (name, name.removeprefix("reduce")):
            return each
    return None


def is_reserved(word: str) -> bool:
    return word in (AUTOMATIC, *UNSET, *SYNONYMS, *SPANNING) or counterpart(word) is not None
