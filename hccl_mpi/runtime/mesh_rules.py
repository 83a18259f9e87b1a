"""The selector's rules as a table, from which csrc/plan/mesh_plan.c plans calls by itself."""

from collections.abc import Iterable
from functools import cache
from typing import Any

from hccl_mpi.native import ffi, lib
from hccl_mpi.observe.signatures import label_of
from hccl_mpi.rules import LARGE_CALL, RULES, STREAMING_BYTES, Rule, races_links, unsliced_past
from hccl_mpi.runtime.planner import Planner
from hccl_mpi.schedule.collectives import Collective
from hccl_mpi.schedule.plan import LINK_CODES
from hccl_mpi.schedule.program import LinkKind

_PATTERNS = {
    "single": lib.HCCL_MESH,
    "mesh": lib.HCCL_MESH,
    "mesh_one_shot": lib.HCCL_MESH,
    "star": lib.HCCL_STAR,
}
_NO_RULES = ffi.new("hccl_rule[1]")


def mesh_rules(planner: Planner) -> Any:
    """The `hccl_rule`s of the calls that nothing but the rules decides. They last for good."""
    options = planner.options
    has_other_say = options.algo or options.engine.link or planner.tuning or planner.table
    if has_other_say or options.debug_topics:
        return _NO_RULES
    shares = not planner.why_no_segments and options.links != "p2p"
    too_large = LARGE_CALL if planner.actual.has_host_with_several_dies else STREAMING_BYTES
    return _table(shares, shares and planner.can_read_peers, planner.oversubscribed, too_large)


@cache
def _table(shares: bool, can_read: bool, oversubscribed: bool, too_large: int) -> Any:
    rows = [
        _row(rule, can_read, oversubscribed, too_large)
        for rule in RULES
        if (shares or rule.link is LinkKind.p2p)
        and rule.oversubscribed in (None, oversubscribed)
        and rule.nbytes.start < too_large
        and rule.ranks.start <= lib.HCCL_MOST_MESH_RANKS
    ]
    return ffi.new("hccl_rule[]", [*rows, {}])


def _row(rule: Rule, can_read: bool, oversubscribed: bool, too_large: int) -> dict[str, Any]:
    most_ranks = min(rule.ranks.stop - 1, lib.HCCL_MOST_MESH_RANKS)
    raced = (each for each in rule.collectives if races_links(each, most_ranks, rule.link))
    unsliced = [0] * lib.HCCL_COLLECTIVE_COUNT
    for each in rule.collectives if can_read else ():
        unsliced[each] = unsliced_past(each, most_ranks, rule.link, oversubscribed)
    return {
        "collectives": _bits(rule.collectives),
        "races_links": _bits(raced) if can_read else 0,
        "size_classes": [rule.nbytes.start, min(rule.nbytes.stop, too_large)],
        "ranks": [rule.ranks.start, most_ranks + 1],
        "needs_users_op": bool(rule.whole_blocks),
        "pattern": _PATTERNS.get(rule.executor, lib.HCCL_LEFT_TO_PYTHON),
        "slice_bytes": rule.slice_bytes,
        "unsliced_past": unsliced,
        "lanes": rule.lanes,
        "link": LINK_CODES[rule.link],
        "label": label_of(rule.executor, (rule.executor,), rule.link),
    }


def _bits(collectives: Iterable[Collective]) -> int:
    return sum(1 << each for each in collectives)
