"""What the ranks' journals mean."""

from collections.abc import Iterator, Mapping
from itertools import islice
from typing import NamedTuple

from mpi4py import MPI

from hccl_mpi._native import lib
from hccl_mpi.diagnosis.journals import Journal, State
from hccl_mpi.diagnosis.signatures import name_ranks, ranks_by_value
from hccl_mpi.elements import KERNEL_OPS, OP_NAMES, element_name, element_size
from hccl_mpi.errors import CollectiveTimeout, HcclError, MismatchError
from hccl_mpi.problems import Result
from hccl_mpi.schedule.collectives import PAIR_COUNTS, SHARED_COUNTS, Collective

RECENT_CALLS = 3
MOST_LINES = 8

Journals = Mapping[int, Journal]


class Verdict(NamedTuple):
    kind: str  # "mismatch", "timeout", "error", or "report" for one that ends nothing.
    message: str
    code: int
    missing_ranks: tuple[int, ...] = ()

    def error(self) -> HcclError:
        if self.kind == "timeout":
            return CollectiveTimeout(self.message, Result(self.code), self.missing_ranks)
        error_type = MismatchError if self.kind == "mismatch" else HcclError
        return error_type(self.message, Result(self.code))


def verdict_on_fault(rank: int, fault: int, mpi_error: int) -> Verdict:
    cause, code = {
        lib.HCCL_OUT_OF_MEMORY: ("ran out of memory for scratch", Result.MEMORY),
        lib.HCCL_MPI_ERROR: (
            f"got an MPI error: {MPI.Get_error_string(mpi_error)}",
            Result.NETWORK,
        ),
        lib.HCCL_PEER_UNREADABLE: ("could not read a neighbour's buffer", Result.REMOTE),
        lib.HCCL_EVENT_FAILED: ("waited for an event whose call failed", Result.REMOTE),
    }[fault]
    return Verdict("error", f"rank {rank} {cause}", code)


def find_trouble(
    journals: Journals, rank: int, call: int, compares: bool
) -> tuple[int, Verdict] | None:
    """The first call that can never complete, and why. `call` is the one that was asked about."""
    if compares:
        first = min(_differences(journals, rank), default=None)
        pairs = list(islice(_pair_differences(journals, rank, call), MOST_LINES))
        if first is not None and not (pairs and call < first):
            return first, _mismatch(journals, first, _describe(journals, first, call))
        if pairs:
            return call, _mismatch(journals, call, pairs)
    absent = {other: each for other, each in journals.items() if each.submitted < call}
    if any(each.state is State.LEFT for each in absent.values()):
        return call, _mismatch(journals, call, _describe(journals, call, call))
    if failed := [other for other, each in journals.items() if each.state is State.FAILED]:
        return call, Verdict("error", f"{name_ranks(failed)} had an error", Result.REMOTE)
    if suspended := [other for other, each in absent.items() if each.state is State.SUSPENDED]:
        message = f"{name_ranks(suspended)} suspended the communicator before call {call}"
        return call, Verdict("error", message, Result.SUSPENDING)
    return None


def _differences(journals: Journals, rank: int) -> Iterator[int]:
    ours = journals[rank].records
    for journal in journals.values():
        for call, record in journal.records.items():
            if call in ours and ours[call].hash != record.hash:
                yield call


def _mismatch(journals: Journals, call: int, differences: list[str]) -> Verdict:
    records = [each.records[call] for each in journals.values() if call in each.records]
    names = {record.signature.collective.method for record in records}
    name = f" ({names.pop()})" if len(names) == 1 else ""
    message = f"ranks disagree in call {call}{name}: {'; '.join(differences)}"
    return Verdict("mismatch", message, Result.PARA)


def _contrast(name: str, values: Mapping[int, str]) -> list[str]:
    groups = ranks_by_value(values)
    sides = [f"{value} on {name_ranks(ranks)}" for value, ranks in groups.items()]
    return [f"{name}: {', '.join(sides)}"] if len(sides) > 1 else []


def _describe(journals: Journals, call: int, asked: int) -> list[str]:
    made = {r: each.records[call].signature for r, each in journals.items() if call in each.records}
    left = {
        rank: "none (it ended or freed the communicator)"
        for rank, each in journals.items()
        if each.state is State.LEFT and each.submitted < call
    }
    names = {rank: signature.collective.method for rank, signature in made.items()}
    if differences := _contrast("collective", names | left):
        return differences
    collective = next(iter(made.values())).collective
    fields = {rank: signature.fields() for rank, signature in made.items()}
    if collective in SHARED_COUNTS and call == asked:
        for rank, signature in made.items():
            size = element_size(signature.dtype)
            fields[rank]["counts"] = _shorten([n // size for n in journals[rank].input_lengths])
            del fields[rank]["count"]
    for name in ("op", "root", "dtype", "count", "counts"):
        values = {rank: each[name] for rank, each in fields.items() if name in each}
        if name == "op" and values:
            values = {rank: each.get(name, "none") for rank, each in fields.items()}
        differences += _contrast(name, values)
        if differences and _handed_over_by_some(values):
            break  # A call that goes to MPI has no count to compare.
    return differences or [f"counts or an earlier call differ among {name_ranks(made)}"]


def _handed_over_by_some(ops: Mapping[int, str]) -> bool:
    return any(op in OP_NAMES[len(KERNEL_OPS) :] for op in ops.values())


def _shorten(counts: list[int]) -> str:
    if len(counts) <= 16:
        return str(counts)
    return f"{str(counts[:8])[:-1]}, ...] (checksum {hash(tuple(counts)) & 0xFFFF:04x})"


def _pair_differences(journals: Journals, rank: int, call: int) -> Iterator[str]:
    """In the blocks that `rank` sends or receives."""
    own = journals[rank].records.get(call)
    if own is None or own.signature.collective not in PAIR_COUNTS:
        return
    collective, root = own.signature.collective, own.signature.root
    for peer, journal in sorted(journals.items()):
        if peer == rank or call not in journal.records or journal.records[call].hash != own.hash:
            continue
        for sender, receiver in (peer, rank), (rank, peer):
            if (collective is Collective.SCATTERV and sender != root) or (
                collective is Collective.GATHERV and receiver != root
            ):
                continue
            yield from _pair_difference(journals, call, sender, receiver)


def _pair_difference(journals: Journals, call: int, sender: int, receiver: int) -> Iterator[str]:
    sent = journals[sender].input_lengths[receiver]
    expected = journals[receiver].output_lengths[sender]
    sent_type = journals[sender].records[call].signature.dtype
    expected_type = journals[receiver].records[call].signature.output_dtype
    block = f"from rank {sender} to rank {receiver}"
    if sent and expected and sent_type != expected_type:
        names = {sender: element_name(sent_type), receiver: element_name(expected_type)}
        yield from _contrast(f"dtype {block}", names)
    elif sent != expected:
        counts = {
            sender: str(sent // element_size(sent_type)),
            receiver: str(expected // element_size(expected_type)),
        }
        yield f"{_contrast('count', counts)[0]}, in the block {block}"


def report_absence(journals: Journals, size: int, rank: int, call: int, seconds: float) -> Verdict:
    """Ranks that wait in some earlier call are only stuck, unless no one else is to blame."""
    late = [other for other, each in journals.items() if each.submitted < call]
    silent = [other for other in range(size) if other not in journals]
    missing = sorted(silent + [other for other in late if not journals[other].in_any_call]) or late
    signature = journals[rank].records[call].signature
    blame = (
        f"{name_ranks(missing)} did not come" if missing else "all ranks came, but no data moves"
    )
    lines = [f"rank {rank} has waited {seconds:.1f} s in call {call}, {signature}: {blame}"]
    places = {other: _whereabouts(each) for other, each in journals.items()}
    places |= dict.fromkeys(silent, "no answer (stopped, cut off, or busy without a watch thread)")
    groups = sorted(ranks_by_value(places).items(), key=lambda group: group[1][0] not in missing)
    lines += [f"  {name_ranks(ranks)}: {place}" for place, ranks in groups[:MOST_LINES]]
    if len(groups) > MOST_LINES:
        lines.append(f"  and {len(groups) - MOST_LINES} more groups of ranks")
    return Verdict("timeout", "\n".join(lines), Result.TIMEOUT, tuple(missing))


def _whereabouts(journal: Journal) -> str:
    if journal.started > journal.finished:
        place = f"waiting in call {journal.started}"
    else:
        place = "in a call of another communicator" if journal.in_any_call else "in no call"
    recent = list(journal.records.items())[-RECENT_CALLS:]
    calls = ", ".join(f"{call}: {record.signature}" for call, record in recent)
    return f"{journal.submitted} calls submitted, {place}" + (
        f"; the last: {calls}" if calls else ""
    )
