"""The benchmark's results, and their JSON form."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import asdict, dataclass, field
from statistics import geometric_mean
from typing import Any, NamedTuple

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
