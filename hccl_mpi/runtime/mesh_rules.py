"""The selector's rules as a table, from which csrc/plan/mesh_plan.c plans small calls by itself."""

from collections.abc import Iterable
from functools import lru_cache
from typing import Any

from hccl_mpi.executors.cost import LARGE_CALL
from hccl_mpi.native import lib
from hccl_mpi.observe.signatures import label_of
from hccl_mpi.runtime.planner import Planner
from hccl_mpi.schedule.collectives import Collective
from hccl_mpi.schedule.plan import LINK_CODES
from hccl_mpi.schedule.program import LinkKind
from hccl_mpi.selection.decision import races_links
from hccl_mpi.selection.rules import RULES, Rule

_PATTERNS = {
    "single": lib.HCCL_MESH,
    "mesh": lib.HCCL_MESH,
    "mesh_one_shot": lib.HCCL_MESH,
    "star": lib.HCCL_STAR,
}
_END: dict[str, Any] = {"collectives": 0}


@lru_cache(maxsize=16)
def mesh_rules(planner: Planner) -> list[dict[str, Any]]:
    """The `hccl_rule`s of the calls that nothing but the rules decides, whatever the dies."""
    options = planner.options
    has_other_say = options.algo or options.engine.link or planner.tuning or planner.table
    if has_other_say or options.debug_topics:
        return [_END]
    shares = not planner.why_no_segments and options.links != "p2p"
    can_read = shares and planner.can_read_peers
    offered = {LinkKind.p2p: True, LinkKind.shared_memory: shares, LinkKind.single_copy: can_read}
    rows = [
        _row(rule, can_read)
        for rule in RULES
        if offered[rule.link]
        and rule.oversubscribed in (None, planner.oversubscribed)
        and not rule.whole_blocks
        and rule.nbytes.start < LARGE_CALL
        and rule.ranks.start <= lib.HCCL_MOST_MESH_RANKS
    ]
    return [*rows, _END]


def _row(rule: Rule, can_read: bool) -> dict[str, Any]:
    most_ranks = min(rule.ranks.stop - 1, lib.HCCL_MOST_MESH_RANKS)
    raced = (each for each in rule.collectives if races_links(each, most_ranks, rule.link))
    return {
        "collectives": _bits(rule.collectives),
        "races_links": _bits(raced) if can_read else 0,
        "size_classes": [rule.nbytes.start, min(rule.nbytes.stop, LARGE_CALL)],
        "ranks": [rule.ranks.start, most_ranks + 1],
        "pattern": _PATTERNS.get(rule.executor, lib.HCCL_LEFT_TO_PYTHON),
        "slice_bytes": rule.slice_bytes,
        "lanes": rule.lanes,
        "link": LINK_CODES[rule.link],
        "label": label_of(rule.executor, (rule.executor,), rule.link),
    }


def _bits(collectives: Iterable[Collective]) -> int:
    return sum(1 << each for each in collectives)
