"""The summary that a job prints at its end."""

from collections.abc import Iterator, Mapping
from typing import Any

from hccl_mpi.formatting import format_bytes, format_count, format_ranks, printable, ranks_by_value

MOST_SITES = 8
MOST_LATE = 5
MOST_GPU_LINES = 8
# A rank is named if it costs the job this part of its time more than the mean rank does,
LEAST_PART_OF_TIME = 0.01
# and this many times as much. In any job, every rank is a little late now and then.
LEAST_TIMES_THE_MEAN = 1.5
# Waiting for which no rank is named gets a line from this part of the time on.
LEAST_UNEVEN_PART = 0.05

_GPU_PATHS = (
    ("direct_calls", "call", "ran here from GPU to GPU"),
    ("staged_calls", "call", "ran here through pinned host memory"),
    ("staged_for_mpi", "transfer", "went to MPI through pinned host memory"),
    ("passed_to_mpi", "transfer", "went straight to a CUDA-aware MPI"),
)

Figures = Mapping[str, Any]
RankStats = Mapping[str, Any]  # The fields of `Stats`.


def describe_job(figures: Figures, stats: RankStats | None, remark: str) -> str:
    """With no `stats` it leaves the counts to `describe_rank`."""
    seconds = figures["seconds"]
    total = sum(seconds.values()) or 1
    lines = [
        f"hccl_mpi summary of {format_count(figures['ranks'], 'rank')}, "
        f"{_seconds(figures['wall_seconds'])}: {seconds['computing'] / total:.0%} computing, "
        f"{seconds['waiting'] / total:.0%} waiting for late ranks, "
        f"{seconds['communicating'] / total:.0%} communicating"
    ]
    if figures["ended_by_error"]:
        lines.append("  The job ended with an error.")
    if missing := figures["missing_ranks"]:
        lines.append(f"  The figures lack {format_ranks(missing)}, from which no answer came.")
    lines += [*_late_lines(figures, total), *_site_lines(figures["sites"])]
    lines += _count_lines(stats) if stats else []
    if messages := figures["calls"]["messages"]:
        lines.append(f"  MPI also carried {format_count(messages, 'message')} of the program's own")
    return _text([*lines, f"  {remark}"] if remark else lines)


def describe_rank(rank: int, size: int, stats: RankStats) -> str:
    return _text([f"hccl_mpi summary of rank {rank} of {size}", *_count_lines(stats)])


def describe_gpus(uses: Mapping[int, Mapping[str, Any]]) -> str:
    """By rank, what `describe_use` in runtime/gpus.py has given."""
    devices = ranks_by_value({rank: " and ".join(use["devices"]) for rank, use in uses.items()})
    lines = [f"  GPU buffers: {format_ranks(ranks)} used {name}" for name, ranks in devices.items()]
    del lines[MOST_GPU_LINES:]
    for key, unit, path in _GPU_PATHS:
        if calls := sum(use[key] for use in uses.values()):
            lines.append(f"  GPU buffers: {format_count(calls, unit)} of all ranks {path}")
    if failure := next(filter(None, (use["direct_failure"] for use in uses.values())), ""):
        lines.append(f"  GPU buffers: the direct path was given up, because {failure}")
    return _text(lines)


def _text(lines: list[str]) -> str:
    return "".join(f"{printable(line)}\n" for line in lines)


def _seconds(seconds: float) -> str:
    return f"{seconds:.0f} s" if seconds >= 100 else f"{seconds:.3g} s"


def _place(site: Figures) -> str:
    caller = site["called_from"]
    return f"{site['where']} (called from {caller['where']})" if caller else site["where"]


def _late_lines(figures: Figures, total: float) -> list[str]:
    def stands_out(seconds: float, of_all: float) -> bool:
        mean: float = of_all / figures["ranks"]
        return seconds >= max(LEAST_TIMES_THE_MEAN * mean, mean + LEAST_PART_OF_TIME * total)

    lines, named_ranks = [], set()
    unexplained = {_way(figures, each): each["seconds_by_all_ranks"] for each in figures["late"]}
    for late in figures["late"]:
        rank, seconds, way = late["rank"], late["seconds"], _way(figures, late)
        caused = figures["by_rank"][rank]["kept_others_waiting"]
        # A rank can be costly by many ways, none of which is by itself.
        if stands_out(seconds, late["seconds_by_all_ranks"]) or (
            rank not in named_ranks and stands_out(caused, figures["seconds"]["waiting"])
        ):
            named_ranks.add(rank)
            unexplained[way] -= seconds
            lines.append(
                f"  late: rank {rank} kept others waiting {_seconds(seconds)}, on its way {way}"
            )
    del lines[MOST_LATE:]
    way, seconds = max(unexplained.items(), key=lambda item: item[1], default=("", 0))
    if seconds >= LEAST_UNEVEN_PART * total:
        lines.append(
            f"  uneven: various ranks kept others waiting {_seconds(seconds)}, on their way {way}"
        )
    return lines


def _way(figures: Figures, late: Figures) -> str:
    start = "the start" if late["from"] is None else _place(figures["sites"][late["from"]])
    end = "the end" if late["to"] is None else _place(figures["sites"][late["to"]])
    return f"from {start} to {end}"


def _site_lines(sites: list[Figures]) -> Iterator[str]:
    sites = [each for each in sites if each["call"] != "set-up" or each["waiting"] > 0.1]
    if sites:
        heading = f"{'costliest, on all ranks':<29}calls"
        yield f"  {heading}{'data':>12}{'seconds':>10}{'waiting':>10}"
    for site in sites[:MOST_SITES]:
        yield (
            f"  - {site['call']:<20}{site['calls']:>12}{format_bytes(site['bytes']):>12}"
            f"{site['seconds']:>10.3f}{site['waiting']:>10.3f}  {_place(site)}"
        )


def _count_lines(stats: RankStats) -> Iterator[str]:
    by_collective, handed_over = stats["by_collective"], stats["handed_to_mpi"]
    if by_collective:
        yield f"  {'ran here, on a rank':<22}{'calls':>12}{'bytes':>18}{'seconds':>12}"
    for name, (calls, nbytes, seconds) in sorted(by_collective.items(), key=lambda i: -i[1][2]):
        yield f"  {name:<22}{calls:>12}{nbytes:>18}{seconds:>12.6f}"
    ran_here = sum(usage[0] for usage in by_collective.values())
    yield f"  {ran_here} calls ran here and {sum(handed_over.values())} went to MPI"
    yield from (f"  to MPI: {calls} for {why}" for why, calls in sorted(handed_over.items()))
