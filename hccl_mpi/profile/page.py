"""A job's profile as one page, which has no script and fetches nothing."""

import os
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

from hccl_mpi.formatting import format_bytes, format_ranks
from hccl_mpi.profile.markup import ACTIVITIES, bar, duration, note, percent, table, text
from hccl_mpi.profile.matrices import draw_bytes, draw_waits
from hccl_mpi.profile.time_chart import draw_time_chart

MOST_LATE_RANKS = 8
MOST_UNFOLDED_DELAYS = 4
MOST_UNFOLDED_SITES = 10

Figures = Mapping[str, Any]


def render(profile: Figures) -> str:
    """`profile` is what the .json holds. The result is ASCII, so any encoding can write it."""
    ranks, caused = profile["ranks"], _waiting_caused(profile)
    late_ranks = _late_ranks(caused, ranks)
    hosts = {figures["host"] for figures in profile["by_rank"] if figures}
    page = _read("page.html").format(
        style=_read("page.css"),
        command=text(profile["command"]),
        ranks=_count(ranks, "rank"),
        hosts=text(hosts.pop()) if len(hosts) == 1 else _count(len(hosts), "host"),
        wall_time=duration(profile["wall_seconds"]),
        warning=_warning(profile),
        verdict=_verdict(profile["seconds"], caused),
        shares=_shares(profile["seconds"]),
        delays=_delays(profile),
        time_chart=draw_time_chart(profile, late_ranks),
        sites=_sites(profile),
        waits=draw_waits(profile["waits_for"], ranks, late_ranks[0] if late_ranks else None),
        bytes=draw_bytes(profile["bytes"], ranks),
        calls=_calls(profile["calls"]),
    )
    return page.encode("ascii", "xmlcharrefreplace").decode("ascii")


def _read(name: str) -> str:
    with open(os.path.join(os.path.dirname(__file__), name), encoding="ascii") as file:
        return file.read()


def _waiting_caused(profile: Figures) -> Sequence[tuple[int, float]]:
    """Ranks, and how long each kept others waiting. The worst comes first."""
    by_rank = profile["by_rank"]
    caused = Counter({rank: f["kept_others_waiting"] for rank, f in enumerate(by_rank) if f})
    for delay in profile["late"]:
        if not by_rank[delay["rank"]]:
            caused[delay["rank"]] += delay["seconds"]
    return (+caused).most_common()


def _late_ranks(caused: Sequence[tuple[int, float]], ranks: int) -> list[int]:
    """Those that stand out: in any job, every rank is a little late now and then."""
    mean = sum(seconds for _, seconds in caused) / ranks
    return [
        rank
        for rank, seconds in caused[:MOST_LATE_RANKS]
        if seconds > max(1.5 * mean, caused[0][1] / 20)
    ]


def _count(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def _warning(profile: Figures) -> str:
    sentences = ["The job ended with an error."] if profile["ended_by_error"] else []
    if profile["missing_ranks"]:
        sentences.append(f"No figures came from {format_ranks(profile['missing_ranks'])}.")
    return f'<p class="warning">{" ".join(sentences)}</p>' if sentences else ""


def _verdict(seconds: Mapping[str, float], caused: Sequence[tuple[int, float]]) -> str:
    waiting = seconds["waiting"]
    if not waiting:
        return "No rank waited for another."
    verdict = f"Waiting for late ranks takes {percent(waiting, sum(seconds.values()))} of the time."
    if not caused:
        return verdict
    rank, most = caused[0]
    if most < waiting / 10:
        return f"{verdict} No single rank causes more than a tenth of it."
    return f"{verdict} <b>Rank {rank}</b> causes {percent(most, waiting)} of it."


def _shares(seconds: Mapping[str, float]) -> str:
    whole = sum(seconds.values())
    legend = "".join(
        f'<span><i class="key {name}"></i><b>{percent(seconds[name], whole)}</b> {words}'
        f" <small>{duration(seconds[name])}</small></span>"
        for name, words in ACTIVITIES.items()
    )
    parts = {name: seconds[name] for name in ACTIVITIES}
    return f'{bar(parts, whole)}<p class="legend">{legend}<small>summed over ranks</small></p>'


def _delays(profile: Figures) -> str:
    delays, waiting = profile["late"], profile["seconds"]["waiting"]
    if not delays:
        return note("No rank was late.")

    def end(index: int | None, otherwise: str) -> str:
        return otherwise if index is None else _site(profile["sites"][index])

    rows = []
    for delay in delays:
        figures = profile["by_rank"][delay["rank"]]
        host = f"<small>on {text(figures['host'])}</small>" if figures else ""
        rows.append(
            f"<tr><td><b>Rank {delay['rank']}</b> {host}</td>"
            f"<td><b>{duration(delay['seconds'])}</b>"
            f" <small>{percent(delay['seconds'], waiting)} of all waiting</small>"
            f"{bar({'caused': delay['seconds']}, waiting)}"
            f"<small>{_some_ranks(delay['waiting_ranks'])}</small></td>"
            f"<td>{end(delay['from'], 'the start of the program')}</td>"
            f"<td>{end(delay['to'], 'the end of the program')}</td></tr>"
        )
    large = sum(delay["seconds"] >= delays[0]["seconds"] / 20 for delay in delays)
    headings = ["Late rank", "Kept others waiting", "On its way from", "To"]
    return note(
        "Look at the code between the two calls: that is where the rank fell behind."
        " The waiting is summed over the ranks that waited."
    ) + table("delays", headings, rows, min(large, MOST_UNFOLDED_DELAYS))


def _some_ranks(ranks: Sequence[int]) -> str:
    if len(ranks) > 4:
        return f"{len(ranks):,} waited: {format_ranks(ranks, 6)}"
    return f"{format_ranks(ranks)} waited" if ranks else ""


def _site(site: Figures) -> str:
    result = _place(f"<b>{text(site['call'])}</b> at", site)
    if site["called_from"]:
        result += f'<div class="caller">{_place("called from", site["called_from"])}</div>'
    return result


def _place(lead: str, place: Figures) -> str:
    function = f" <small>in {text(place['function'])}</small>" if place["function"] else ""
    source = f"<code>{text(place['source'])}</code>" if place["source"] else ""
    where = f'<span title="{text(place["path"] or "")}">{text(place["where"])}</span>'
    return f"{lead} {where}{function}{source}"


def _sites(profile: Figures) -> str:
    sites, whole = profile["sites"], sum(profile["seconds"].values())
    if not sites:
        return note("The program made no calls that communicate.")
    longest = max(site["seconds"] for site in sites)
    rows = []
    for site in sites:
        parts = {"waiting": site["waiting"], "communicating": site["seconds"] - site["waiting"]}
        rows.append(
            f"<tr><td>{_site(site)}</td>"
            f"<td><b>{duration(site['seconds'])}</b>"
            f" <small>{percent(site['seconds'], whole)} of the job</small>"
            f"{bar(parts, longest)}</td>"
            f"<td>{duration(site['waiting'])}</td><td>{site['calls']:,}</td>"
            f"<td>{format_bytes(site['bytes'])}</td><td>{site['ranks']:,}</td>"
            f"<td>{text(site['runs_in'])}</td></tr>"
        )
    headings = ["Call", "Time in the call", "Of it, waiting", "Calls", "Bytes", "Ranks", "Runs in"]
    return note("The costliest come first. Figures are summed over ranks.") + table(
        "sites", headings, rows, MOST_UNFOLDED_SITES
    )


def _calls(calls: Figures) -> str:
    counts = [("Collective calls that ran in hccl_mpi", calls["ran_here"])]
    counts += [(f"Handed to MPI: {reason}", n) for reason, n in calls["handed_to_mpi"].items()]
    counts.append(("Point-to-point messages", calls["messages"]))
    rows = "".join(f"<tr><td>{n:,}</td><td>{text(words)}</td></tr>" for words, n in counts)
    return f'<table class="calls">{rows}</table>'
