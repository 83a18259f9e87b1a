"""Says how the ranks' versions of one call or transfer differ."""

from collections.abc import Iterator, Mapping
from itertools import islice
from typing import Any

from hccl_mpi.formatting import MOST_VALUES, contrast, format_count, format_ranks
from hccl_mpi.native.elements import ON_DEVICE, PACKED, element_name, element_size, types_match
from hccl_mpi.runtime.faults.journals import Journal, State
from hccl_mpi.schedule.collectives import (
    PAIR_COUNTS,
    SHARED_COUNTS,
    Batch,
    Collective,
    Neighborhood,
)

LONGEST_LIST = 16


def describe_call(journals: Mapping[int, Journal], call: int, has_lengths: bool) -> list[str]:
    """`has_lengths` if this is the call that the journals were asked about."""
    made = {rank: each.signature(call) for rank, each in journals.items() if call in each.calls}
    names = {rank: signature.name for rank, signature in made.items()}
    for rank, journal in journals.items():
        if journal.state is State.LEFT and journal.submitted < call:
            names[rank] = "none (it ended or freed the communicator)"
    if differences := contrast("collective", names):
        return differences
    fields = {rank: signature.fields() for rank, signature in made.items()}

    def compare(name: str) -> list[str]:
        return contrast(name, {rank: each[name] for rank, each in fields.items() if name in each})

    differences = compare("op") + compare("root")
    if any(each.op == ON_DEVICE for each in made.values()):
        # A call that goes to MPI has no type or count to compare.
        ops = {rank: each.get("op", "none") for rank, each in fields.items()}
        differences = contrast("op", ops) + compare("root")
    elif has_lengths and all(each.collective in SHARED_COUNTS for each in made.values()):
        lengths = {rank: journals[rank].lengths[0] for rank in made}
        sizes = {rank: element_size(signature.dtype) for rank, signature in made.items()}
        counts = {rank: [n // sizes[rank] for n in each] for rank, each in lengths.items() if each}
        differences += compare("dtype") + (_contrast_lists(counts) or compare("count"))
    else:
        differences += compare("dtype") + compare("count")
    return differences or [f"counts or an earlier call differ among {format_ranks(made)}"]


def _contrast_lists(counts: Mapping[int, list[int]]) -> list[str]:
    if all(len(each) <= LONGEST_LIST for each in counts.values()):
        return contrast("counts", {rank: str(each) for rank, each in counts.items()})
    for index, entries in enumerate(zip(*counts.values(), strict=True)):
        if len(set(entries)) > 1:
            return contrast(f"counts[{index}]", dict(zip(counts, map(str, entries), strict=True)))
    return []


def types_differ(journals: Mapping[int, Journal], call: int) -> bool:
    """The hash leaves out the type of data that only moves."""
    made = [each.signature(call) for each in journals.values() if call in each.calls]
    return not types_match(*(each.dtype for each in made if each.elements))


def describe_pairs(journals: Mapping[int, Journal], rank: int, call: int) -> list[str]:
    """The blocks to or from `rank` about which their two ends disagree."""
    own = journals[rank]
    if call not in own.calls or not _has_pair_counts(own.signature(call).collective):
        return []
    return list(islice(_pair_differences(journals, rank, call), MOST_VALUES))


def describe_edges(journals: Mapping[int, Journal], rank: int) -> list[str]:
    """The edges to or from `rank` that one end lists more often than the other."""
    found = []
    for peer in sorted(journals):
        for source, target in (peer, rank), (rank, peer):
            outward, inward = journals[source].edges, journals[target].edges
            if outward is not None and inward is not None and outward[target] != inward[~source]:
                listed = {source: outward[target], target: inward[~source]}
                by = " and ".join(
                    f"{format_count(n, 'time')} by rank {r}" for r, n in listed.items()
                )
                found.append(f"the edge from rank {source} to rank {target} is listed {by}")
    return found[:MOST_VALUES]


def _has_pair_counts(collective: int) -> bool:
    return collective in PAIR_COUNTS or isinstance(collective, Neighborhood)


def _pair_differences(journals: Mapping[int, Journal], rank: int, call: int) -> Iterator[str]:
    signature, own_hash = journals[rank].signature(call), journals[rank].hash(call)
    for peer, journal in sorted(journals.items()):
        if peer == rank or call not in journal.calls or journal.hash(call) != own_hash:
            continue
        for sender, receiver in (peer, rank), (rank, peer):
            if (signature.collective is Collective.SCATTERV and sender != signature.root) or (
                signature.collective is Collective.GATHERV and receiver != signature.root
            ):
                continue
            if isinstance(signature.collective, Neighborhood):
                yield from _edge_differences(journals, sender, receiver)
            else:
                yield from _pair_difference(journals, call, sender, receiver)


def _edge_differences(journals: Mapping[int, Journal], sender: int, receiver: int) -> Iterator[str]:
    sends, receives = journals[sender].lengths, journals[receiver].lengths
    sent = [length for peer, length in zip(*sends, strict=True) if peer == receiver]
    expected = [length for peer, length in zip(*receives, strict=True) if peer == ~sender]
    for lengths in zip(sent, expected, strict=False):
        for each in contrast("bytes", dict(zip((sender, receiver), lengths, strict=True))):
            yield f"{each}, in a block from rank {sender} to rank {receiver}"


def _pair_difference(
    journals: Mapping[int, Journal], call: int, sender: int, receiver: int
) -> list[str]:
    sends, (told, receives) = journals[sender].lengths[0], journals[receiver].lengths
    signature = journals[sender].signature(call)
    if signature.collective is Collective.ALLTOALLV and sends and receives:
        sent, expected = sends[receiver], receives[sender]
    elif told and told[sender] < 0:
        # Spare room is no mistake. A block has the number of its end that is not the root.
        sent, expected = ~told[sender], receives[receiver if sender == signature.root else sender]
        expected = min(expected, sent)
    else:  # The block has not come, or a rank has freed the communicator and no longer knows.
        return []
    sent_type = signature.dtype
    expected_type = journals[receiver].signature(call).output_dtype
    if PACKED.code in (sent_type, expected_type):
        found = contrast("bytes", {sender: sent, receiver: expected})
    elif sent and expected and sent_type != expected_type:
        found = contrast(
            "dtype", {sender: element_name(sent_type), receiver: element_name(expected_type)}
        )
    else:
        counts = sent // element_size(sent_type), expected // element_size(expected_type)
        found = contrast("count", {sender: str(counts[0]), receiver: str(counts[1])})
    return [f"{each}, in the block from rank {sender} to rank {receiver}" for each in found]


def describe_transfer(rank: int, found: Any) -> str:
    """`found` is an `hccl_transfer_mismatch`."""
    own, other = (rank, found.own), (found.peer, found.theirs)
    (sender, sent), (receiver, expected) = (own, other) if found.sending else (other, own)
    return (
        f"{Batch(found.collective).method}: rank {sender} sends {_amount(sent)} "
        f"where rank {receiver} receives {_amount(expected)} "
        f"({'sends' if found.sending else 'receives'}[{found.number}] of rank {rank})"
    )


def _amount(header: Any) -> str:
    count = header.bytes // element_size(header.dtype)
    return f"{count} {element_name(header.dtype)}" if header.bytes else "nothing"
