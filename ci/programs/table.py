"""The file of results, a row of JSON to a line, and the table made from it."""

import json
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

HEADINGS = (
    "program",
    "case",
    "ranks",
    "MPI ms",
    "ours ms",
    "speed-up",
    "+-",
    "here",
    "fast",
    "to MPI",
)


class Row(NamedTuple):
    program: str
    case: str
    ranks: int
    rounds: Sequence[Sequence[float]] = ()  # In each, the seconds of MPI and of this library.
    here: int = 0
    fast: int = 0
    to_mpi: Mapping[str, int] = {}
    error: str = ""

    @property
    def key(self) -> tuple[str, str, int]:
        return self.program, self.case, self.ranks

    def cells(self) -> list[str]:
        """The last one is a remark."""
        if self.error:
            return [*map(str, self.key), *"-" * 7, f"FAILED: {self.error}"]
        plain, ours = np.transpose(self.rounds) * 1e3
        # The two times of a round are neighbors, so drift cancels in their ratio.
        low, ratio, high = np.percentile(plain / ours, (25, 50, 75))
        noise = 1.57 * (high - low) / len(plain) ** 0.5
        return [
            *map(str, self.key),
            *(f"{np.median(times):.3f}" for times in (plain, ours)),
            *(f"{number:.3f}" for number in (ratio, noise)),
            *map(str, (self.here, self.fast, sum(self.to_mpi.values()))),
            ", ".join(self.to_mpi),
        ]


def append(path: Path, row: Row) -> None:
    with path.open("a") as file:
        file.write(json.dumps(row) + "\n")


def read(path: Path) -> list[Row]:
    """The last row of each case."""
    rows = (Row(*json.loads(line)) for line in path.read_text().splitlines())
    return list({row.key: row for row in rows}.values())


if __name__ == "__main__":
    lines = [[*HEADINGS, ""], *(row.cells() for row in read(Path(sys.argv[1])))]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    for line in lines:
        cells = map("{:{}{}}".format, line, "<<>>>>>>>><", widths)
        print("  ".join(cells).rstrip())
