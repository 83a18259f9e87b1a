"""The benchmark's results: as JSON, and as text that shows each cell as soon as it is measured."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import asdict, dataclass, field
from statistics import geometric_mean
from typing import Any, NamedTuple

from hccl_mpi.formatting import format_bytes

FORMAT = "hccl-mpi bench"
VERSION = 1
MPI_SIDE = "MPI"
COPY_SIDE = "copy"


@dataclass
class Row:
    """One of our configurations in one cell, and what it took turns with."""

    suite: str
    call: str
    nbytes: int
    seconds: float
    against: dict[str, float]  # The seconds of each.
    noise: float = 0.0  # Of the ratio to the first of them.
    configuration: str = ""
    variant: str = ""  # Type, op and root, or the kind of object.
    bus_gb_per_second: float | None = None
    executor: str = ""
    link: str = ""
    samples: int = 0
    batch: int = 1
    checked: bool = False
    wrong: list[str] = field(default_factory=list)  # The sides whose result differed from NumPy's.
    handed_to_mpi: list[str] = field(default_factory=list)  # Why MPI ran calls of our side.
    figures: dict[str, float] = field(default_factory=dict)
    note: str = ""

    @property
    def ratios(self) -> dict[str, float]:
        """How many times as fast we are."""
        return {name: seconds / self.seconds for name, seconds in self.against.items()}


class Mean(NamedTuple):
    configuration: str
    calls: str
    against: str
    ratio: float
    cells: int
    lowest: float
    lowest_call: str
    lowest_nbytes: int


def means(rows: Iterable[Row]) -> list[Mean]:
    """Geometric means for each collective, for those other than Allreduce, and for the patterns."""
    patterns: dict[str, list[Row]] = defaultdict(list)
    groups: dict[tuple[str, str], list[Row]] = defaultdict(list)
    for row in rows:
        if row.suite == "collectives":
            for against in (name for name in row.against if name != COPY_SIDE):
                groups[row.configuration, against].append(row)
        elif row.suite == "patterns":
            patterns[row.configuration].append(row)
    found = []
    for (configuration, against), members in groups.items():
        calls = dict.fromkeys(row.call for row in members)
        parts = {call: [row for row in members if row.call == call] for call in calls}
        if "Allreduce" in calls and len(calls) > 2:
            parts["all but Allreduce"] = [row for row in members if row.call != "Allreduce"]
        if len(calls) > 1:
            parts["all"] = members
        found += [_mean(configuration, name, against, part) for name, part in parts.items()]
    return found + [_mean(name, "patterns", MPI_SIDE, part) for name, part in patterns.items()]


def _mean(configuration: str, name: str, against: str, rows: list[Row]) -> Mean:
    ratios = [row.ratios[against] for row in rows]
    worst = rows[ratios.index(min(ratios))]
    call = f"{worst.call} {worst.variant}" if worst.suite == "patterns" else worst.call
    figures = geometric_mean(ratios), len(rows), min(ratios), call, worst.nbytes
    return Mean(configuration, name, against, *figures)


def document(job: dict[str, Any], rows: list[Row]) -> dict[str, Any]:
    return {
        "format": FORMAT,
        "version": VERSION,
        "job": job,
        "rows": [asdict(row) | {"ratios": row.ratios} for row in rows],
        "means": [mean._asdict() for mean in means(rows)],
    }


def job_lines(job: dict[str, Any]) -> Iterator[str]:
    oversubscribed = ", oversubscribed" if job["oversubscribed"] else ""
    yield f"hccl_mpi {job['hccl_mpi']} on {job['mpi']}, mpi4py {job['mpi4py']}"
    yield f"ranks: {job['ranks']}, hosts: {job['hosts']}, cores: {job['cores']}{oversubscribed}"
    yield f"CPU: {job['cpu']}"
    if "gpu" in job:
        yield f"GPU: {job['gpu']}, {job['gpus']} in use"
        yield f"{MPI_SIDE} includes a copy to pinned memory and back. A copy stays on the GPU."
    yield "Times are medians in microseconds. A ratio above 1 means that hccl_mpi is faster."


def lines_without_times(rows: Iterable[Row]) -> Iterator[str]:
    yield "The CUDA driver is a stand-in, so results are checked and no times are shown."
    for row in rows:
        columns = _columns(row)
        yield "".join(f"{text:{layout}}" for _, layout, text in columns[:3] + columns[-2:]).rstrip()


class Table:
    _heading = ""

    def lines(self, row: Row) -> Iterator[str]:
        columns = _columns(row)
        heading = "".join(f"{title:{layout}}" for title, layout, _ in columns).rstrip()
        if heading != self._heading:
            self._heading = heading
            yield f"\n{heading}"
        yield "".join(f"{text:{layout}}" for _, layout, text in columns).rstrip()


def _columns(row: Row) -> list[tuple[str, str, str]]:
    """Title, layout and text of each."""
    columns = [
        (row.suite, "<21", row.call),
        ("", "<23", row.variant),
        ("size", ">10", format_bytes(row.nbytes) if row.nbytes else "-"),
        ("time", ">11", _microseconds(row.seconds)),
    ]
    if row.bus_gb_per_second is not None:
        columns.append(("bus GB/s", ">9", f"{row.bus_gb_per_second:.2f}"))
    for index, (name, ratio) in enumerate(row.ratios.items()):
        columns.append((name, f">{max(11, len(name) + 2)}", _microseconds(row.against[name])))
        columns.append(("ratio", ">7", f"{ratio:.2f}" if ratio < 1000 else f"{ratio:.0f}"))
        if name == COPY_SIDE:  # The usual yardstick is the other way round.
            columns[-1] = ("copies", ">7", f"{1 / ratio:.2f}")
        if not index:
            columns.append(("+-", ">5", f"{row.noise:.0%}" if row.samples > 3 else "-"))
    for name, value in row.figures.items():
        columns.append((name, f">{len(name) + 2}", f"{value:.2f}"))
    check = "WRONG" if row.wrong else "ok" if row.checked else "-"
    remarks = [
        f"[{row.configuration}]" if row.configuration else "",
        f"{row.executor}/{row.link}" if row.executor else "",
        f"handed to MPI: {'; '.join(row.handed_to_mpi)}" if row.handed_to_mpi else "",
        row.note,
        f"wrong result from {', '.join(row.wrong)}" if row.wrong else "",
    ]
    return [*columns, ("check", ">7", check), ("", "", "  " + " ".join(filter(None, remarks)))]


def _microseconds(seconds: float) -> str:
    return f"{seconds * 1e6:.{2 if seconds < 1e-4 else 0}f}"


def mean_lines(rows: list[Row]) -> Iterator[str]:
    heading = ""
    for mean in means(rows):
        of = f" of [{mean.configuration}]" if mean.configuration else ""
        if heading != (heading := f"\ngeometric means{of} against {mean.against}"):
            yield heading
        where = f"{mean.lowest_call} {format_bytes(mean.lowest_nbytes)}"
        yield f"  {mean.calls:<22}{mean.ratio:6.2f}   lowest {mean.lowest:.2f} ({where})"
