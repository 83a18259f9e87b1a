"""Users' own algorithms: the public schedule builder, and the decorator that registers one."""

import re
from collections.abc import Callable, Iterable, Sequence
from functools import lru_cache
from typing import NamedTuple, TypeVar

from hccl_mpi.algorithms.catalog import Cost
from hccl_mpi.executors import hccl_names
from hccl_mpi.executors.cost import Stage
from hccl_mpi.executors.registry import Executor, Pins, Recipe, Restriction, names, register
from hccl_mpi.result_codes import InputError, Result
from hccl_mpi.schedule import builder
from hccl_mpi.schedule.call import Call
from hccl_mpi.schedule.collectives import ROOTED, Collective, block_count, collective_named
from hccl_mpi.schedule.verifier import verify
from hccl_mpi.topology import Topology


class _Unwritten(NamedTuple):
    name: str
    chunk: int


Chunk = builder.Value | _Unwritten


class Schedule:
    """One rank's part in a collective, as an algorithm writes it.

    Data is a list of opaque *chunks*, `parts` of them to a block. A chunk never changes: receiving
    and reducing give new ones, and the library decides where each lies in memory.
    """

    def __init__(self, schedule: builder.ScheduleBuilder, topology: Topology) -> None:
        self._schedule = schedule
        self._scratch: dict[str, list[Chunk]] = {}
        self.rank = schedule.rank
        self.size = schedule.size
        self.root = schedule.root
        self.parts = schedule.parts
        self.hosts = topology.hosts

    def input(self, block: int = 0) -> list[Chunk]:
        """The chunks of one block of this rank's input."""
        return list(self._schedule.input(block))

    def output(self, chunks: Iterable[Chunk], block: int = 0) -> None:
        """Makes these chunks one block of this rank's output."""
        self._schedule.output(_written(chunks), block)

    def scratch(self, name: str, block: int = 0) -> list[Chunk]:
        """The list of this name, made on first use with the chunks of `block` still unwritten.

        Assign chunks to it to keep them. An unwritten chunk can stand for a length in a receive;
        any other use of it is an error.
        """
        blocks = block_count(self._schedule.collective, self.size)
        if not 0 <= block < blocks:
            raise InputError(f"scratch {name!r} names block {block}, expected 0 to {blocks - 1}")
        unwritten: list[Chunk] = [_Unwritten(name, each) for each in self._schedule.chunks(block)]
        return self._scratch.setdefault(name, unwritten)

    def exchange(
        self,
        send: Iterable[tuple[int, Iterable[Chunk]]] = (),
        receive: Iterable[tuple[int, Iterable[Chunk]]] = (),
    ) -> list[list[Chunk]]:
        """One round: all these transfers run at once, and the next round waits for them.

        Each is a peer and chunks: those to send, or ones as long as those to receive. Returns
        the chunks of each receive. Transfers between two ranks pair up in the order written.
        """
        arrived = self._schedule.exchange(
            [(peer, _written(chunks)) for peer, chunks in send],
            [(peer, [chunk.chunk for chunk in like]) for peer, like in receive],
        )
        return [list(chunks) for chunks in arrived]

    def reduce(self, *sources: Iterable[Chunk]) -> list[Chunk]:
        """Applies the call's operation to the sources from the left, chunk by chunk."""
        return list(self._schedule.reduce(*map(_written, sources)))


def _written(chunks: Iterable[Chunk]) -> builder.Data:
    data = []
    for chunk in chunks:
        if isinstance(chunk, _Unwritten):
            raise InputError(f"chunk {chunk.chunk} of scratch {chunk.name!r} is read unwritten")
        if not isinstance(chunk, builder.Value):
            raise InputError(f"found {chunk!r} where a list of chunks was expected")
        data.append(chunk)
    return data


Function = Callable[[Schedule], object]
Sources = Callable[[int, int], Iterable[int]]
F = TypeVar("F", bound=Function)


def algorithm(
    collective: str,
    *,
    name: str | None = None,
    parts: int | Callable[[int], int] = 1,
    when: Callable[[int], bool] | None = None,
) -> Callable[[F], F]:
    """Registers a function that writes one rank's `Schedule`, so that `algo=` can choose it.

    `collective` is the name of mpi4py's method, and `name` is by default the function's. `parts`
    is the number of chunks in a block, or a function of the number of ranks that gives it.
    `when` tells, for a number of ranks, whether the algorithm can run at all.
    All ranks' schedules are verified for each shape of job and root before they first run.
    """
    target = collective_named(collective)

    def decorate(function: F) -> F:
        word = checked_name(function, name)
        if hccl_names.is_reserved(word) or hccl_names.family(word, names(target)):
            raise InputError(f"the name {word!r} already means something for {target.method}")
        register(executor_of(target, word, function, parts, when))
        return function

    return decorate


def checked_name(function: Function, name: str | None) -> str:
    word = str(function.__name__ if name is None else name).lower()
    if not re.fullmatch(r"[a-z][a-z0-9_]{0,63}", word):
        raise InputError(f"the name {word!r} must be a letter and up to 63 letters, digits or _")
    return word


def executor_of(
    collective: Collective,
    name: str,
    function: Function,
    parts: int | Callable[[int], int],
    when: Callable[[int], bool] | None,
    sources: Sources | None = None,
    channels: Sources | None = None,
) -> Executor:
    recipes = _Definition(name, function, parts, sources, channels).recipes
    sizes = when and Restriction("another number of ranks", lambda call: when(call.size))
    return Executor(collective, name, recipes, in_order=None, restriction=sizes, automatic=False)


def _source_bits(sources: Sources, rank: int, size: int) -> int:
    ranks = list(sources(rank, size))
    if not ranks or len(set(ranks)) < len(ranks) or not set(ranks) <= set(range(size)):
        raise InputError(
            f"the sources of rank {rank} are {ranks!r:.80}, "
            f"expected one or more different ranks of 0 to {size - 1}"
        )
    return sum(1 << int(each) for each in ranks)


def channel_peers(channels: Sources, size: int) -> list[set[int]]:
    """By rank. A channel has both its ends as soon as one rank names the other."""
    peers: list[set[int]] = [set() for _ in range(size)]
    for rank in range(size):
        for peer in channels(rank, size):
            if peer not in range(size):
                raise InputError(
                    f"rank {rank} names channel {peer!r:.80}, expected 0 to {size - 1}"
                )
            if peer != rank:
                peers[rank].add(int(peer))
                peers[peer].add(rank)
    return peers


def _check_channels(schedules: Sequence[builder.ScheduleBuilder], peers: list[set[int]]) -> None:
    for schedule, allowed in zip(schedules, peers, strict=True):
        used = {send.peer for each in schedule.exchanges for send in each.sends}
        if strangers := used - allowed:
            raise InputError(f"rank {schedule.rank} has no channel to rank {min(strangers)}")


class _Definition(NamedTuple):
    """What the user gave to the decorator."""

    name: str
    function: Function
    parts: int | Callable[[int], int]
    sources: Sources | None
    channels: Sources | None

    def recipes(self, call: Call, pins: Pins) -> list[Recipe]:
        root = call.root if call.collective in ROOTED else 0
        try:
            parts = self.parts(call.size) if callable(self.parts) else self.parts
            if not isinstance(parts, int) or parts < 1:
                raise InputError(f"parts is {parts!r}, expected a positive integer")
            # Without the facts that no schedule depends on, one proof serves all sizes.
            bare = Call(call.collective, call.topology, 0, root, strict=call.needs_order)
            return [_verified(self, parts, bare)]
        except Exception as error:
            cause = error if isinstance(error, InputError) else f"{type(error).__name__}: {error}"
            message = f"{self.name} fails on {call.size} ranks: {cause}"
            raise InputError(message, Result.NOT_SUPPORT) from error


@lru_cache(maxsize=256)
def _verified(definition: _Definition, parts: int, call: Call) -> Recipe:
    name, function, _, sources, channels = definition
    topology, size = call.topology, call.size

    def write(schedule: builder.ScheduleBuilder) -> None:
        function(Schedule(schedule, topology))

    draft = Recipe((name,), parts, 0, (), write)
    schedules = [draft.schedule(call, rank) for rank in range(size)]
    if channels:
        _check_channels(schedules, channel_peers(channels, size))
    bits = tuple(_source_bits(sources, rank, size) for rank in range(size)) if sources else ()
    multiple = -(-verify(schedules, call.strict, bits) // parts)
    level = (topology.host_count > 1) + (topology.pod_count > 1)
    return draft._replace(multiple=multiple, stages=(Stage(level, _cost(schedules)),))


def _cost(schedules: Sequence[builder.ScheduleBuilder]) -> Cost:
    sends = [[send for each in s.exchanges for send in each.sends] for s in schedules]
    chunks = max(sum(len(send.data) for send in of_rank) for of_rank in sends)
    first = schedules[0]
    vector = first.parts * block_count(first.collective, first.size)
    rounds = max(len(schedule.exchanges) for schedule in schedules)
    return Cost(rounds, max(map(len, sends)), chunks / vector, 0)
