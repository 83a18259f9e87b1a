"""The summary that a job prints at its end."""

from collections.abc import Iterator, Mapping
from typing import Any

from hccl_mpi.formatting import format_bytes, format_count, format_ranks, printable

MOST_SITES = 8
MOST_LATE = 5
# A rank is named if it costs the job this part of its time.
LEAST_PART_OF_TIME = 0.01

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


def _text(lines: list[str]) -> str:
    return "".join(f"{printable(line)}\n" for line in lines)


def _seconds(seconds: float) -> str:
    return f"{seconds:.0f} s" if seconds >= 100 else f"{seconds:.3g} s"


def _place(site: Figures) -> str:
    caller = site["called_from"]
    return f"{site['where']} (called from {caller['where']})" if caller else site["where"]


def _late_lines(figures: Figures, total: float) -> Iterator[str]:
    """One rank can be costly by many ways, none of which is by itself."""
    sites, named = figures["sites"], set()
    for late in figures["late"][:MOST_LATE]:
        caused = figures["by_rank"][rank := late["rank"]]["kept_others_waiting"]
        if (late["seconds"] if rank in named else caused) >= LEAST_PART_OF_TIME * total:
            named.add(rank)
            start = "its start" if late["from"] is None else _place(sites[late["from"]])
            end = "its end" if late["to"] is None else _place(sites[late["to"]])
            yield (
                f"  late: rank {rank} kept others waiting {_seconds(late['seconds'])}, "
                f"on its way from {start} to {end}"
            )


def _site_lines(sites: list[Figures]) -> Iterator[str]:
    sites = [
        each for each in sites[:MOST_SITES] if each["call"] != "set-up" or each["waiting"] > 0.1
    ]
    if sites:
        heading = f"{'costliest, on all ranks':<29}calls"
        yield f"  {heading}{'data':>12}{'seconds':>10}{'waiting':>10}"
    for site in sites:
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
