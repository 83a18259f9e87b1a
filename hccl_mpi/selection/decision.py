"""The selector's answer, with the slice size that follows from the scratch cap."""

from collections.abc import Callable

from hccl_mpi.executors import cost
from hccl_mpi.executors.registry import Executor, Recipe
from hccl_mpi.formatting import format_bytes, format_count
from hccl_mpi.native import lib
from hccl_mpi.records import NamedTuple
from hccl_mpi.result_codes import InputError, Result
from hccl_mpi.rules import (
    ALIGNMENT,
    PACKING_ROOMS,
    STREAMING_BYTES,
    Choice,
    races_links,
    unsliced_past,
)
from hccl_mpi.schedule.builder import ScheduleBuilder
from hccl_mpi.schedule.call import Call
from hccl_mpi.schedule.collectives import REDUCE_SCATTERS, ROOTED
from hccl_mpi.schedule.placement import place, with_late_copies
from hccl_mpi.schedule.plan import pack
from hccl_mpi.schedule.program import LinkKind

MAX_LANES: int = lib.HCCL_MAX_LANES
RUNNERS_UP = 3
MAX_WINDOW = 256 << 20  # Of all blocks together, so that no message comes near 2**31 bytes.


class RunnerUp(NamedTuple):
    executor: str
    levels: tuple[str, ...]
    seconds: float


class Decision(NamedTuple):
    call: Call
    executor: Executor
    recipe: Recipe
    link: LinkKind
    slice_bytes: int
    lanes: int
    reason: str = ""
    is_by_rule: bool = False
    # Ranks the other ways to run the call. Only explanations pay for that.
    rivals: Callable[[], list["Decision"]] = list

    @classmethod
    def fitted(cls, call: Call, executor: Executor, recipe: Recipe, choice: Choice) -> "Decision":
        """Takes the window and lanes that are preferred, or as much of them as fits."""
        grain = ALIGNMENT * recipe.parts
        least = grain * _windows(call, recipe)
        if least > call.buffer_size:
            raise InputError(
                f"{executor.name} needs {least} bytes of scratch for {call.collective.method} on "
                f"{call.size} ranks, but buffer_size is {call.buffer_size}",
                Result.MEMORY,
            )
        wanted = min(choice.slice_bytes, call.block_bytes or MAX_WINDOW, MAX_WINDOW // call.blocks)
        grains = max(1, -(-wanted // grain))
        room = max(1, call.buffer_size // (least + PACKING_ROOMS * ALIGNMENT))
        if call.whole_blocks:
            grains = max(1, -(-call.block_bytes // grain))
            if recipe.parts > 1 or grains > room or call.nbytes > MAX_WINDOW:
                message = f"{executor.name} would cut the vector, which a user's op must get whole"
                raise InputError(message, Result.NOT_SUPPORT)
        if call.nbytes and call.block_bytes <= min(grains, room) * grain:
            return cls(call, executor, recipe, choice.link, grains * grain, 1)
        lanes = max(1, min(choice.lanes, MAX_LANES, room))
        return cls(call, executor, recipe, choice.link, min(grains, room // lanes) * grain, lanes)

    @property
    def levels(self) -> tuple[str, ...]:
        return self.recipe.levels

    @property
    def parts(self) -> int:
        return self.recipe.parts

    @property
    def separates_chunks(self) -> bool:
        """Large chunks travel one to a message, which costs less than gathering them."""
        return min(self.slice_bytes, self.call.block_bytes) >= cost.CHUNK_BYTES * self.parts

    @property
    def copies_late(self) -> bool:
        """A long message on a network waits for a reply, which a rank that copies cannot give.
        With one peer and one lane, nothing else would be under way meanwhile."""
        call = self.call
        is_long = self.slice_bytes > cost.network_chunk_bytes(call) * self.parts
        return is_long and self.lanes == 1 and call.size == call.topology.host_count == 2

    @property
    def seconds(self) -> float:
        """The cost model's estimate."""
        call, stages = self.call, self.recipe.stages
        slices = max(1, -(-call.block_bytes // self.slice_bytes))
        if self.separates_chunks:
            mean_part = call.block_bytes / slices / self.parts
            return cost.seconds(call, stages, slices, self.lanes, mean_part)
        packing = slices * cost.packing_seconds(stages, call.blocks * self.parts)
        return cost.seconds(call, stages, slices, self.lanes) + packing

    @property
    def runners_up(self) -> tuple[RunnerUp, ...]:
        """The best other executors and algorithms in the cost model."""
        others: dict[tuple[str, tuple[str, ...]], float] = {}
        for rival in self.rivals() if self.call.size > 1 else ():
            others.setdefault((rival.executor.name, rival.levels), rival.seconds)
        others.pop((self.executor.name, self.levels), None)
        return tuple(RunnerUp(*key, seconds) for key, seconds in others.items())[:RUNNERS_UP]

    @property
    def full_reason(self) -> str:
        if self.is_by_rule and any(each.seconds < 0.99 * self.seconds for each in self.runners_up):
            return f"{self.reason}; this rule was measured, and the model knows no caches or cores"
        return self.reason

    def schedule(self, rank: int) -> ScheduleBuilder:
        return self.recipe.schedule(self.call, rank)

    def plan(self, rank: int, in_place: bool = False, label: int = 0) -> bytes:
        is_large = self.call.nbytes >= STREAMING_BYTES
        streaming = is_large and self.link is not LinkKind.p2p and not in_place
        slicing = self.parts, self.link, self.slice_bytes, self.lanes
        program = place(self.schedule(rank), in_place, streaming, self.separates_chunks)
        if self.copies_late:
            program = with_late_copies(program)
        return pack(program, *slicing, label, streaming, self.races_links, self.unsliced_past)

    @property
    def races_links(self) -> bool:
        call = self.call
        may_race = self.is_by_rule and call.single_copy
        return may_race and races_links(call.collective, call.size, self.link)

    @property
    def unsliced_past(self) -> int:
        call = self.call
        if not (self.is_by_rule and call.single_copy):
            return 0
        return unsliced_past(call.collective, call.size, self.link, call.oversubscribed)

    def __str__(self) -> str:
        call, hosts = self.call, self.call.topology.host_count
        amount = f" of up to {format_bytes(call.nbytes)}" if call.nbytes else ""
        root = f", root {call.root}" if call.collective in ROOTED else ""
        scratch = self.lanes * _windows(call, self.recipe) * self.slice_bytes
        rows = [
            ("executor", self.executor.name),
            ("levels", ", ".join(f"{i}: {name}" for i, name in enumerate(self.levels))),
            ("link", f"{self.link}" + (" inside a host, p2p between hosts" if hosts > 1 else "")),
            (
                "slices",
                f"{format_bytes(self.slice_bytes)} of each block in "
                f"{format_count(self.parts, 'part')}, "
                f"{self.lanes} in flight, at most {format_bytes(scratch)} of scratch",
            ),
            ("reason", self.full_reason),
        ]
        for number, other in enumerate(self.runners_up):
            levels = f" ({', '.join(other.levels)})" if other.levels != (other.executor,) else ""
            estimate = f"{other.seconds / self.seconds:.2f} times the modelled time"
            rows.append(("" if number else "runners-up", f"{other.executor}{levels}: {estimate}"))
        where = f"{format_count(call.size, 'rank')} on {format_count(hosts, 'host')}"
        lines = [f"  {label:<12}{text}" for label, text in rows]
        return "\n".join([f"{call.collective.method}{amount}, {where}{root}", *lines])


def _windows(call: Call, recipe: Recipe) -> int:
    """The scratch of one slice. In place, a reduce-scatter also sets its own window aside."""
    return recipe.multiple + (call.collective in REDUCE_SCATTERS)
