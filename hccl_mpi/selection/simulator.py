"""Predicts a call's time and traffic by replaying every rank's schedule against the cost model.

Each host has one network link, which carries one message at a time in each direction, and so has
each die; inside a die each rank is its own link. Sends do not wait for their receiver, and ranks
never wait for a core. The byte and message counts are exact; the time is only as good as the model.
"""

import heapq
from collections import Counter, defaultdict, deque
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import count
from operator import itemgetter
from typing import NamedTuple

from hccl_mpi.executors import cost
from hccl_mpi.rules import ALIGNMENT
from hccl_mpi.schedule.builder import Data, ScheduleBuilder, Shape, Transfer, Value
from hccl_mpi.schedule.program import LinkKind
from hccl_mpi.selection.decision import Decision
from hccl_mpi.topology import Topology
from hccl_mpi.topology.profile import Layer

# Past this many slices the pipeline is steady, and its pace is extrapolated.
MOST_SLICES = 16


@dataclass
class Prediction:
    seconds: float = 0
    rounds: int = 0  # Of one slice, on the rank with the most.
    most_peers: int = 0  # That a rank waits for in one round.
    # By level. What crosses between dies also counts as inside a host.
    nbytes: Counter[int] = field(default_factory=Counter)
    messages: Counter[int] = field(default_factory=Counter)
    sent: Counter[int] = field(default_factory=Counter)  # Over the network, by host.
    received: Counter[int] = field(default_factory=Counter)


class _Round(NamedTuple):
    sends: list[tuple[int, int, bool]]  # Peer, bytes, and whether they are staged already.
    sources: list[int]


def simulate(
    decision: Decision, block_bytes: int, layers: Sequence[Layer] | None = None
) -> Prediction:
    """For blocks of `block_bytes` each."""
    window = decision.slice_bytes
    whole, rest = divmod(block_bytes, window)
    kinds = [(window, whole)] if whole else []
    kinds += [(rest, 1)] if rest or not whole else []
    prediction = Prediction()
    slices: list[list[list[_Round]]] = []
    for nbytes, times in kinds:
        rounds = _rounds(decision, nbytes, first=not slices)
        _count(decision, rounds, times, prediction)
        slices += [rounds] * min(times, MOST_SLICES)
    layers = layers or cost.layers(decision.call)
    prediction.seconds = _Replay(decision, slices, layers).run()
    if whole > MOST_SLICES:
        shorter = _Replay(decision, slices[MOST_SLICES // 2 :], layers).run()
        prediction.seconds += (prediction.seconds - shorter) * (whole / MOST_SLICES - 1) * 2
    return prediction


class _Sketch(ScheduleBuilder):
    """A schedule that only keeps its transfers: a value's number is its length in bytes."""

    lengths: Data

    def input(self, block: int = 0) -> Data:
        return self.lengths[block * self.parts : (block + 1) * self.parts]

    def output(self, data: Data, block: int = 0) -> None:
        pass

    def reduce(self, *sources: Data) -> Data:
        return sources[0]

    def _new(self, like: Shape) -> Data:
        return [self.lengths[chunk] for chunk in like]


def _rounds(decision: Decision, window: int, first: bool) -> list[list[_Round]]:
    """Each rank's rounds for one slice. The slice loop sends empty messages only in the first."""
    call, parts = decision.call, decision.parts
    longest = -(-window // (parts * ALIGNMENT)) * ALIGNMENT
    lengths = [
        Value(max(0, min(longest, window - chunk % parts * longest)), chunk)
        for chunk in range(call.blocks * parts)
    ]
    length = itemgetter(0)
    host_of = call.topology.host_of
    everyone = []
    for rank in range(call.size):
        sketch = _Sketch(call.collective, rank, call.size, call.root, parts)
        sketch.lengths = lengths
        decision.recipe.write(sketch)
        rounds = []
        for exchange in sketch.exchanges:
            sends, staged = [], set[tuple[Value, ...]]()
            for peer, data, p2p_only in _messages(decision, exchange.sends):
                shared = (
                    decision.link is not LinkKind.p2p
                    and not p2p_only
                    and host_of(peer) == host_of(rank)
                )
                sends.append((peer, sum(map(length, data)), shared and tuple(data) in staged))
                if shared:
                    staged.add(tuple(data))
            receives = _messages(decision, exchange.receives)
            sources = [each.peer for each in receives if first or any(map(length, each.data))]
            rounds.append(_Round([send for send in sends if first or send[1]], sources))
        everyone.append([round_ for round_ in rounds if any(round_)])
    return everyone


def _messages(decision: Decision, transfers: Sequence[Transfer]) -> Sequence[Transfer]:
    if not decision.separates_chunks:
        return transfers
    return [each._replace(data=[chunk]) for each in transfers for chunk in each.data]


def _link_between(topology: Topology, rank: int, peer: int) -> int:
    """Its index in `cost.layers`."""
    in_two_dies = topology.die_of(rank) != topology.die_of(peer)
    return topology.level_between(rank, peer) or (cost.BETWEEN_DIES if in_two_dies else 0)


def _count(decision: Decision, rounds: list[list[_Round]], times: int, into: Prediction) -> None:
    topology = decision.call.topology
    for rank, of_rank in enumerate(rounds):
        into.rounds = max(into.rounds, len(of_rank))
        into.most_peers = max([into.most_peers, *(len(set(each.sources)) for each in of_rank)])
        for peer, nbytes, _ in (send for round_ in of_rank for send in round_.sends):
            level = topology.level_between(rank, peer)
            for link in {level, _link_between(topology, rank, peer)}:
                into.nbytes[link] += times * nbytes
                into.messages[link] += times
            if level:
                into.sent[topology.host_of(rank)] += times * nbytes
                into.received[topology.host_of(peer)] += times * nbytes


@dataclass
class _Lane:
    """One slice in flight on one rank."""

    rank: int
    slice: int
    round: int = -1
    awaited: deque[int] = field(default_factory=deque)
    clock: float = 0


class _Message(NamedTuple):
    channel: tuple[int, int, int]  # Source, target and slice.
    level: int
    duration: float


class _Replay:
    def __init__(
        self, decision: Decision, slices: list[list[list[_Round]]], layers: Sequence[Layer]
    ) -> None:
        self.topology, self.lanes = decision.call.topology, decision.lanes
        self.slices, self.layers = slices, layers
        self.events: list[tuple[float, int, _Lane | _Message]] = []
        self.order = count()
        self.busy_until: defaultdict[tuple[str, str, int], float] = defaultdict(float)
        self.arrivals: defaultdict[tuple[int, int, int], deque[float]] = defaultdict(deque)
        self.waiting: dict[tuple[int, int, int], _Lane] = {}

    def run(self) -> float:
        for number in range(min(self.lanes, len(self.slices))):
            for rank in range(self.topology.size):
                self._at(0, _Lane(rank, number))
        now = 0.0
        while self.events:
            now, _, event = heapq.heappop(self.events)
            if isinstance(event, _Lane):
                self._next_round(event)
            else:
                self._arrive(now, event)
        return now

    def _port(self, level: int, rank: int) -> tuple[str, int]:
        if level == cost.BETWEEN_DIES:
            return "die", self.topology.die_of(rank)
        return ("host", self.topology.host_of(rank)) if level else ("rank", rank)

    def _at(self, time: float, event: _Lane | _Message) -> None:
        heapq.heappush(self.events, (time, next(self.order), event))

    def _next_round(self, lane: _Lane) -> None:
        rounds, now = self.slices[lane.slice][lane.rank], lane.clock
        lane.round += 1
        if lane.round == len(rounds):
            if lane.slice + self.lanes < len(self.slices):
                self._at(now, _Lane(lane.rank, lane.slice + self.lanes, clock=now))
            return
        for peer, nbytes, staged in rounds[lane.round].sends:
            level = _link_between(self.topology, lane.rank, peer)
            duration = self.layers[level].per_message + nbytes * self.layers[level].per_byte
            link = "out", *self._port(level, lane.rank)
            self.busy_until[link] = sent = max(now, self.busy_until[link]) + (
                0 if staged else duration
            )
            self._at(sent, _Message((lane.rank, peer, lane.slice), level, duration))
            lane.clock = max(lane.clock, sent)
        lane.awaited.extend(rounds[lane.round].sources)
        self._collect(lane)

    def _arrive(self, now: float, message: _Message) -> None:
        target = message.channel[1]
        link = "in", *self._port(message.level, target)
        self.busy_until[link] = max(now, self.busy_until[link] + message.duration)
        arrival = self.busy_until[link] + self.layers[message.level].latency
        self.arrivals[message.channel].append(arrival)
        if message.channel in self.waiting:
            self._collect(self.waiting.pop(message.channel))

    def _collect(self, lane: _Lane) -> None:
        while lane.awaited:
            channel = lane.awaited[0], lane.rank, lane.slice
            if channel not in self.arrivals:
                self.waiting[channel] = lane
                return
            lane.clock = max(lane.clock, self.arrivals[channel].popleft())
            if not self.arrivals[channel]:
                del self.arrivals[channel]
            lane.awaited.popleft()
        self._at(lane.clock, lane)
