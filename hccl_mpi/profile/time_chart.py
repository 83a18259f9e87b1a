"""The page's picture of time: a row for each rank, or for each run of ranks in a large job."""

import math
from collections.abc import Collection, Iterable, Mapping, Sequence
from itertools import groupby, pairwise, zip_longest
from typing import Any

from hccl_mpi.formatting import format_ranks
from hccl_mpi.profile.markup import ACTIVITIES, bar, duration, note, percent, share, text

MOST_UNGROUPED_RANKS = 64
MOST_GROUPS = 32
MOST_MISSING_ROWS = 4
MOST_TICKS = 8


def draw_time_chart(profile: Mapping[str, Any], late_ranks: Collection[int]) -> str:
    """Each of `late_ranks` keeps a row to itself."""
    ranks, timeline = profile["ranks"], profile["timeline"]
    groups = _groups(ranks, [*late_ranks, *profile["missing_ranks"][:MOST_MISSING_ROWS]])
    bins = max(map(len, timeline["waiting"]), default=0)
    most_caused = max((r["kept_others_waiting"] for r in profile["by_rank"] if r), default=0)
    rows = "".join(_row(profile, group, bins, most_caused, late_ranks) for group in groups)
    legend = "".join(
        f'<span><i class="key {name}"></i>{words}</span>' for name, words in ACTIVITIES.items()
    )
    explanation = "At each moment, a row is filled in proportion to how the time was spent."
    if len(groups) < ranks:
        explanation += (
            " A row of several ranks shows their mean, and in the last column their worst."
            " Ranks that stand out as late have rows of their own."
        )
    return (
        f'{note(explanation)}<p class="legend">{legend}</p>'
        f'<div class="time-chart" style="--row:{max(14, min(40, 320 // len(groups)))}px">'
        '<div class="heading"><span>Rank</span><span>Time since the start</span>'
        "<span>Whole run</span><span>Kept others waiting</span></div>"
        f"{rows}{_axis(bins * timeline['bin_seconds'])}</div>"
    )


def _groups(ranks: int, alone: Sequence[int]) -> list[range]:
    # Powers of two tend to end where hosts do.
    size = 1 if ranks <= MOST_UNGROUPED_RANKS else 1 << ((ranks - 1) // MOST_GROUPS).bit_length()
    edges = {*range(0, ranks, size), ranks, *alone, *(rank + 1 for rank in alone)}
    return [range(start, stop) for start, stop in pairwise(sorted(edges))]


def _row(
    profile: Mapping[str, Any],
    group: range,
    bins: int,
    most_caused: float,
    late_ranks: Collection[int],
) -> str:
    label = f"<span>{group[0]}{f'-{group[-1]}' if len(group) > 1 else ''}</span>"
    kind = "row late" if group[0] in late_ranks else "row"
    figures = {rank: profile["by_rank"][rank] for rank in group if profile["by_rank"][rank]}
    if not figures:
        return f'<div class="{kind}">{label}<span class="missing">no figures</span></div>'

    means = {name: sum(f[name] for f in figures.values()) / len(figures) for name in ACTIVITIES}
    whole = sum(means.values())
    worst = max(figures, key=lambda rank: figures[rank]["kept_others_waiting"])
    caused = figures[worst]["kept_others_waiting"]
    first_host, *hosts = dict.fromkeys(f["host"] for f in figures.values())
    tip = [
        f"{format_ranks(figures, 6)} on {first_host}{f' and {len(hosts)} more' if hosts else ''}"
    ]
    tip += [
        f"{words}: {duration(means[name])} ({percent(means[name], whole)})"
        for name, words in ACTIVITIES.items()
    ]
    if caused:
        tip.append(f"rank {worst} kept others waiting {duration(caused)}")
    tip_text = "\n".join(map(text, tip))
    return (
        f'<div class="{kind}" data-tip="{tip_text}">{label}'
        f"{_timeline(profile['timeline'], figures, bins)}{bar(means, whole)}"
        f"{bar({'caused': caused}, most_caused)}"
        f"<span>{duration(caused) if caused else ''}</span></div>"
    )


def _timeline(timeline: Mapping[str, Any], ranks: Collection[int], bins: int) -> str:
    waiting, communicating = (
        [sum(column) / len(ranks) for column in zip_longest(*rows, fillvalue=0)]
        for rows in ([timeline[name][r] for r in ranks] for name in ("waiting", "communicating"))
    )
    in_calls = map(sum, zip_longest(waiting, communicating, fillvalue=0))
    return (
        f'<svg viewBox="0 -100 {bins} 100" preserveAspectRatio="none">'
        f"{_area('computing', [100] * len(waiting))}{_area('communicating', in_calls)}"
        f"{_area('waiting', waiting)}</svg>"
    )


def _area(name: str, heights: Iterable[float]) -> str:
    steps = "".join(f"V{-height}h{len(list(run))}" for height, run in groupby(map(round, heights)))
    return f'<path class="{name}" d="M0 0{steps}V0z"/>'


def _axis(seconds: float) -> str:
    if seconds <= 0:
        return ""
    decade = 10.0 ** math.floor(math.log10(seconds / MOST_TICKS))
    step = next(n * decade for n in (1, 2, 5, 10, 20) if n * decade * MOST_TICKS >= seconds)
    ticks = "".join(
        f'<span style="left:{share(n * step, seconds):.2f}%">{duration(n * step)}</span>'
        for n in range(int(seconds / step) + 1)
    )
    return f'<div class="axis"><div class="ticks">{ticks}</div></div>'
