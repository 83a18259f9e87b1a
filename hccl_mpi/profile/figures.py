"""Puts the ranks' records together into the figures of the job, as the `.json` profile has them."""

import math
import os
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import cache
from typing import Any

from hccl_mpi.observe.sites import Frame, Site, Symbols, call_name, find_site
from hccl_mpi.profile.lateness import COMMUNICATING, COMPUTING, Job, State, states_by_rank
from hccl_mpi.profile.records import NO_SITE, RecordedSite

VERSION = 1
MOST_BINS = 200
MOST_LATE = 100
LONGEST_SOURCE = 1000

SiteKey = tuple[str, Site | None]  # The call, and where it is made.
Way = tuple[int, int | None, int | None]  # A late rank, its last call and its next.


class Samples:
    """Counts of sampled instants."""

    def __init__(self, job: Job, has_failed: bool) -> None:
        states = states_by_rank(job, has_failed)
        count = len(next(iter(states.values())))
        self.per_bin = max(1, math.ceil(count / MOST_BINS))
        bins = [slice(first, first + self.per_bin) for first in range(0, count, self.per_bin)]
        self.in_bin = [len(range(count)[each]) for each in bins]
        self.waiting: dict[int, list[int]] = {}
        self.communicating: dict[int, list[int]] = {}
        self.at_site: Counter[tuple[int, int, bool]] = Counter()  # Rank, site, whether it waits.
        # The waiting rank, the late one, and the late one's last site and next.
        self.causes: Counter[tuple[int, int, int, int]] = Counter()
        for rank, own in states.items():
            parts = [own[each] for each in bins]
            self.communicating[rank] = [part.count(COMMUNICATING) for part in parts]
            self.waiting[rank] = [
                len(part) - part.count(COMPUTING) - communicating
                for part, communicating in zip(parts, self.communicating[rank], strict=True)
            ]
            self._count_by_site(rank, [each.site for each in job[rank].samples], own)

    def part_waiting(self, rank: int, site: int) -> float:
        waiting, rest = self.at_site[rank, site, True], self.at_site[rank, site, False]
        return waiting / (waiting + rest) if waiting else 0.0

    def _count_by_site(self, rank: int, sites: list[int], states: Sequence[State]) -> None:
        for (site, state), count in Counter(zip(sites, states, strict=True)).items():
            if isinstance(state, tuple):
                self.at_site[rank, site, True] += count
                self.causes[rank, *state] += count
            elif state == COMMUNICATING:
                self.at_site[rank, site, False] += count


def figures_of(job: Job, size: int, command: str, has_failed: bool) -> dict[str, Any]:
    level = max(each.level for each in job.values())
    for each in job.values():
        each.thin_out(level)
    wall_ns = max(each.ended_ns for each in job.values())
    keys = _name_sites(job)
    samples = Samples(job, has_failed)
    # The time in calls is exact, and the samples only divide it.
    in_calls = {
        rank: (each.in_calls_ns + (0 if has_failed else wall_ns - each.ended_ns)) / 1e9
        for rank, each in job.items()
    }
    per_sample = {
        rank: seconds / max(1, sum(samples.waiting[rank]) + sum(samples.communicating[rank]))
        for rank, seconds in in_calls.items()
    }
    sites = _sum_sites(job, keys, samples)
    numbers = {key: number for number, key in enumerate(sites)}
    in_job = {rank: [*map(numbers.get, keys[rank])] for rank in job}
    ways: dict[Way, dict[int, float]] = defaultdict(lambda: defaultdict(float))
    waits_for: dict[tuple[int, int], float] = defaultdict(float)
    caused: dict[int, float] = defaultdict(float)
    for (rank, late, last, following), count in samples.causes.items():
        start = None if last == NO_SITE else in_job[late][last]
        end = None if following == NO_SITE else in_job[late][following]
        seconds = count * per_sample[rank]
        ways[late, start, end][rank] += seconds
        waits_for[rank, late] += seconds
        caused[late] += seconds
    by_rank = {}
    for rank, each in job.items():
        waiting = sum(samples.waiting[rank]) * per_sample[rank]
        by_rank[rank] = {
            "host": each.host,
            "computing": wall_ns / 1e9 - in_calls[rank],
            "waiting": waiting,
            "communicating": max(0.0, in_calls[rank] - waiting),
            "kept_others_waiting": caused[rank],
        }
    return {
        "version": VERSION,
        "command": command,
        "ranks": size,
        "wall_seconds": wall_ns / 1e9,
        "ended_by_error": has_failed,
        "missing_ranks": [rank for rank in range(size) if rank not in job],
        "seconds": {
            name: math.fsum(each[name] for each in by_rank.values())  # type: ignore[misc]
            for name in ("computing", "waiting", "communicating")
        },
        "by_rank": [by_rank.get(rank) for rank in range(size)],
        "timeline": _timeline(job, size, samples),
        "sites": list(sites.values()),
        "late": _late(ways),
        "waits_for": [[*pair, seconds] for pair, seconds in sorted(waits_for.items())],
        "bytes": [[rank, *sent] for rank, each in job.items() for sent in each.bytes_to],
        "calls": _calls(job),
    }


def _name_sites(job: Job) -> dict[int, list[SiteKey]]:
    symbols = Symbols()
    symbols.learn(site.address for each in job.values() for site in each.sites if site.address)
    names: dict[tuple[Any, ...], SiteKey] = {}

    def name(site: RecordedSite) -> SiteKey:
        if (recorded := (site.call, site.address, *site.python)) not in names:
            compiled = symbols.frames([site.address] if site.address else [])
            call = call_name(site.call, is_python=not site.address)
            names[recorded] = call, find_site(compiled, site.python)
        return names[recorded]

    return {rank: list(map(name, each.sites)) for rank, each in job.items()}


def _describe_frame(frame: Frame | None) -> dict[str, Any]:
    path, line, function = frame or ("", 0, "")
    return {
        "where": frame.where if frame else "an unknown place",
        "path": path,
        "function": function,
        "source": _source_line(path, line),
    }


def _source_line(path: str, line: int) -> str:
    lines = _read_lines(path) if line else []
    text = lines[line - 1].strip() if 0 < line <= len(lines) else b""
    return text[:LONGEST_SOURCE].decode(errors="replace")


@cache
def _read_lines(path: str) -> list[bytes]:
    """Not by linecache, which is slow to import and gives up on a file that is not UTF-8."""
    if os.path.isfile(path):  # Reading a pipe could take for ever.
        with suppress(OSError), open(path, "rb") as file:
            return file.read().splitlines()
    return []


def _sum_sites(
    job: Job, keys: Mapping[int, list[SiteKey]], samples: Samples
) -> dict[SiteKey, dict[str, Any]]:
    """The costliest first."""
    totals: dict[SiteKey, dict[str, Any]] = {}
    ranks = defaultdict(set)
    for rank, each in job.items():
        for number, (key, site) in enumerate(zip(keys[rank], each.sites, strict=True)):
            if key not in totals:
                frame, called_from = key[1] or (None, None)
                totals[key] = {
                    **{"call": key[0], "runs_in": "MPI", **_describe_frame(frame)},
                    "called_from": called_from and _describe_frame(called_from),
                    **{"ranks": 0, "calls": 0, "bytes": 0, "seconds": 0.0, "waiting": 0.0},
                }
            total, seconds = totals[key], site.nanoseconds / 1e9
            ranks[key].add(rank)
            total["runs_in"] = "hccl_mpi" if site.runs_here else total["runs_in"]
            total["ranks"] = len(ranks[key])
            total["calls"] += site.calls
            total["bytes"] += site.nbytes
            total["seconds"] += seconds
            total["waiting"] += seconds * samples.part_waiting(rank, number)
    return dict(sorted(totals.items(), key=lambda item: -item[1]["seconds"]))


def _late(ways: Mapping[Way, Mapping[int, float]]) -> list[dict[str, Any]]:
    seconds = {way: sum(waiting.values()) for way, waiting in ways.items()}
    by_all_ranks: dict[tuple[int | None, int | None], float] = defaultdict(float)
    for (_, start, end), each in seconds.items():
        by_all_ranks[start, end] += each
    return [
        {
            "rank": rank,
            "seconds": seconds[rank, start, end],
            "from": start,
            "to": end,
            "waiting_ranks": sorted(ways[rank, start, end]),
            "seconds_by_all_ranks": by_all_ranks[start, end],
        }
        for rank, start, end in sorted(ways, key=lambda way: -seconds[way])[:MOST_LATE]
    ]


def _timeline(job: Job, size: int, samples: Samples) -> dict[str, Any]:
    def per_cent(counts: Mapping[int, list[int]]) -> list[list[int]]:
        return [
            [
                100 * n // of
                for n, of in zip(counts.get(rank, []), samples.in_bin, strict=False)
                if of
            ]
            for rank in range(size)
        ]

    return {
        "bin_seconds": samples.per_bin * next(iter(job.values())).interval_ns / 1e9,
        "waiting": per_cent(samples.waiting),
        "communicating": per_cent(samples.communicating),
    }


def stats_of_job(job: Job) -> dict[str, Any]:
    """The ranks of a collective make one call together, so each count is that of the rank with the
    most, and not a sum."""
    by_collective: dict[str, list[Any]] = {}
    handed_over: Counter[str] = Counter()
    for stats in filter(None, (each.stats for each in job.values())):
        handed_over |= Counter(stats["handed_to_mpi"])
        for name, usage in stats["by_collective"].items():
            by_collective[name] = list(map(max, usage, by_collective.get(name, usage)))
    return {"by_collective": by_collective, "handed_to_mpi": dict(handed_over)}


def _calls(job: Job) -> dict[str, Any]:
    stats = stats_of_job(job)
    return {
        "ran_here": sum(usage[0] for usage in stats["by_collective"].values()),
        "handed_to_mpi": stats["handed_to_mpi"],
        "messages": sum(each.messages for each in job.values()),
    }
