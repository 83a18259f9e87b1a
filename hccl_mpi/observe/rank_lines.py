"""The table of where each rank is, which deadlocks, timeouts, Ctrl-C and `status` all print."""

from collections import defaultdict
from collections.abc import Iterable
from itertools import takewhile
from typing import NamedTuple

from hccl_mpi.formatting import format_bytes, format_ranks, printable
from hccl_mpi.observe.deadlocks import Job
from hccl_mpi.observe.signatures import Signature
from hccl_mpi.observe.sites import Frame, Symbols, find_site, visible
from hccl_mpi.observe.whereabouts import ANY, Awaits, Call, Operation, Whereabouts
from hccl_mpi.schedule.collectives import CALL_KINDS

MOST_GROUPS = 12
MOST_THREADS = 4
MOST_OPERATIONS = 4
MOST_FRAMES = 8
MOST_RUNS = 4
WIDEST_COLUMN = 90
_LOWER_CASE_FILES = "/api/objects/collectives.py", "/api/objects/reductions.py"
SILENT = "no answer: it is stopped or cut off, or no rank of its host can use MPI now"


class Line(NamedTuple):
    """One thread."""

    what: str
    where: str = ""
    callers: tuple[str, ...] = ()


def describe_ranks(job: Job, ranks: Iterable[int], symbols: Symbols) -> list[str]:
    """Ranks that are alike share a line. Those in the smallest groups come first."""
    ranks = sorted(ranks)
    known = [job[rank] for rank in ranks if rank in job]
    symbols.learn(address for each in known for call in each.calls for address in call.addresses)
    for peers in "exact", "relative", "hidden":
        groups = defaultdict(list)
        for rank in ranks:
            lines = _lines_of(job[rank], symbols, peers) if rank in job else [Line(SILENT)]
            groups[tuple(lines[:MOST_THREADS])].append(rank)
        if len(groups) <= MOST_GROUPS:
            break
    shown = sorted(groups.items(), key=lambda group: len(group[1]))[:MOST_GROUPS]
    rows = [
        (format_ranks(members, MOST_RUNS) if line is lines[0] else "", line)
        for lines, members in sorted(shown, key=lambda group: group[1])
        for line in lines
    ]
    rest = sorted(set(ranks).difference(*(members for _, members in shown)))
    return _align(rows) + ([f"  and {format_ranks(rest)} in other places"] if rest else [])


def _align(rows: list[tuple[str, Line]]) -> list[str]:
    first = max((len(ranks) for ranks, _ in rows), default=0)
    second = max((len(line.what) for _, line in rows if len(line.what) <= WIDEST_COLUMN), default=0)
    text = []
    for ranks, line in rows:
        text.append(f"  {ranks:<{first}}  {line.what:<{second}}  {line.where}".rstrip())
        text += [f"  {'':<{first}}    called from {caller}" for caller in line.callers]
    return list(map(printable, text))


def _lines_of(rank: Whereabouts, symbols: Symbols, peers: str) -> list[Line]:
    if rank.has_finished_test and len(rank.waits) == 1:
        return [Line("finished the test")]
    lines = []
    for wait in rank.waits:
        stack = rank.stacks.get(wait.ident, []) if rank.stacks_are_current else []
        site = find_site(symbols.frames(wait.addresses), stack)
        what = _describe_lower_case(wait, stack) or _describe_wait(rank, wait, peers)
        lines.append(Line(what, str(site or "")))
    waiting = {wait.ident for wait in rank.waits}
    polls = {each.ident: f"polling with {each.name}" for each in rank.calls if each.is_testing}
    for ident, stack in rank.stacks.items():
        if ident not in waiting and (frames := visible(stack)) and not rank.has_finished:
            usual = "another thread" if lines else "outside MPI"
            lines.append(_outside_mpi(polls.get(ident, usual), frames))
    if not lines:
        last = rank.calls[-1] if rank.calls else None
        site = find_site(symbols.frames(last.addresses if last else []), [])
        after = f", after {last.name}" if last else ""
        lines.append(Line(next(iter(polls.values()), f"outside MPI{after}"), str(site or "")))
    if not rank.is_fresh and not rank.has_finished:  # Its monitor ends before MPI does.
        lines[0] = lines[0]._replace(what=f"stopped; last seen: {lines[0].what}")
    return lines


def _outside_mpi(what: str, frames: list[Frame]) -> Line:
    callers = [str(each) for each in frames[1:]]
    if len(callers) > MOST_FRAMES:
        callers[MOST_FRAMES // 2 : -MOST_FRAMES // 2] = ["..."]
    return Line(what, str(frames[0]), tuple(callers))


def _describe_lower_case(wait: Call, stack: list[Frame]) -> str:
    """Such a collective runs as several others, which would mean nothing to its caller."""
    ours = takewhile(lambda frame: not visible([frame]), stack)
    names = [each.function for each in ours if each.path.endswith(_LOWER_CASE_FILES)]
    comm = wait.operations[0].comm if wait.operations else None
    return f"{names[-1]}{f' on {comm}' if comm else ''}" if names else ""


def _describe_wait(rank: Whereabouts, wait: Call, peers: str) -> str:
    name = wait.name
    if rank.has_finished:
        return "finished, in Finalize"
    operations = wait.operations[:MOST_OPERATIONS]
    comms = {str(each.comm) for each in operations if each.comm}
    if operations and not name.lower().startswith(("wait", "test")):
        arguments = "; ".join(filter(None, (_arguments(rank, each, peers) for each in operations)))
        text = _call(name, arguments)
    else:
        listed = [
            _call(_name_of(each), _arguments(rank, each, peers))
            + (f" on {each.comm}" if each.comm and len(comms) > 1 else "")
            for each in operations
        ]
        more = f" and {wait.count - len(listed)} more" if wait.count > len(listed) else ""
        text = f"{name} for {', '.join(listed)}{more}" if listed else name
    on = f" on {comms.pop()}" if len(comms) == 1 else ""
    return f"{text}{on}{_number_of_call(rank, operations[0]) if len(operations) == 1 else ''}"


def _call(name: str, arguments: str) -> str:
    return f"{name}({arguments})" if arguments else name


def _signature(operation: Operation) -> Signature:
    collective, *rest = operation.signature
    return Signature(CALL_KINDS[collective], *rest)


def _name_of(operation: Operation) -> str:
    if operation.kind is Awaits.QUEUE:
        return _signature(operation).name
    return operation.name.removesuffix("_c") or "a request"


def _number_of_call(rank: Whereabouts, operation: Operation) -> str:
    queue = rank.queues.get(operation.number) if operation.kind is Awaits.QUEUE else None
    return f", call {queue[0]}" if queue and queue[0] else ""


def _arguments(rank: Whereabouts, operation: Operation, peers: str) -> str:
    if operation.kind is Awaits.QUEUE:
        return ", ".join(
            f"{name}={value}" for name, value in _signature(operation).fields().items()
        )
    if operation.kind not in (Awaits.SENDER, Awaits.RECEIVER):
        return ""
    peer = _describe_peer(rank, operation, peers)
    tag = "ANY_TAG" if operation.tag == ANY else "..." if peers == "hidden" else operation.tag
    if operation.kind is Awaits.SENDER:
        return f"source={peer}, tag={tag}"
    size = f", {format_bytes(operation.nbytes)}" if operation.nbytes and peers != "hidden" else ""
    return f"dest={peer}, tag={tag}{size}"


def _describe_peer(rank: Whereabouts, operation: Operation, peers: str) -> str:
    if operation.peer == ANY:
        return "ANY_SOURCE"
    if peers == "hidden":
        return "..."
    if peers == "relative" and operation.peer_in_job >= 0:
        half = rank.size // 2
        return f"rank{(operation.peer_in_job - rank.rank + half) % rank.size - half:+}"
    is_renumbered = operation.peer != operation.peer_in_job >= 0
    return (
        f"{operation.peer} (rank {operation.peer_in_job})" if is_renumbered else f"{operation.peer}"
    )
