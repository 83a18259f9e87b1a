"""The page's two pictures of rank against rank."""

import math
from bisect import bisect_left
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from hccl_mpi.formatting import format_bytes
from hccl_mpi.profile.markup import duration, note

MOST_CELLS_ACROSS = 64
MOST_RANKS_WITH_PRINTED_VALUES = 6
MOST_TICKS = 8
SHADES = 5

Entry = Sequence[Any]  # The row's rank, the column's rank, and the value.


def draw_waits(entries: Iterable[Entry], ranks: int, latest: int | None) -> str:
    matrix = _Matrix(entries, ranks)
    if not matrix.peaks:
        return note("No rank waited for another.")
    top = max(value for _, _, value in matrix.peaks.values())
    edges = [top * n / SHADES for n in range(SHADES + 1)]
    sentence = "rank {} waited {value} for rank {}"
    return matrix.draw("Waiting rank", "Late rank", sentence, duration, edges, latest)


def draw_bytes(entries: Iterable[Entry], ranks: int) -> str:
    matrix = _Matrix(entries, ranks)
    if not matrix.peaks:
        return note("No bytes passed between ranks.")
    # The scale is logarithmic, since halos and reductions of one number share the picture.
    powers = [math.ceil(math.log2(value)) for _, _, value in matrix.peaks.values()]
    top = max(*powers, SHADES - 1)
    stride = max(1, (top - min(powers)) // (SHADES - 1))
    edges = [0, *(2.0 ** (top - stride * n) for n in reversed(range(SHADES)))]
    sentence = "rank {} sent {value} to rank {}"
    return matrix.draw("Sending rank", "Receiving rank", sentence, format_bytes, edges, None)


class _Matrix:
    """A cell of several ranks has the shade of its largest pair, which a mean would hide."""

    def __init__(self, entries: Iterable[Entry], ranks: int) -> None:
        self.ranks = ranks
        self.ranks_per_cell = size = 1 << ((ranks - 1) // MOST_CELLS_ACROSS).bit_length()
        self.across = math.ceil(ranks / size)
        self.peaks: dict[tuple[int, int], Entry] = {}
        self.totals: dict[tuple[int, int], float] = {}
        for entry in entries:
            row, column, value = entry
            cell = row // size, column // size
            if cell in self.peaks:
                self.totals[cell] += value
                if value > self.peaks[cell][2]:
                    self.peaks[cell] = entry
            elif value > 0:
                self.peaks[cell], self.totals[cell] = entry, value

    def draw(
        self,
        row_title: str,
        column_title: str,
        sentence: str,
        show: Callable[[float], str],
        edges: Sequence[float],
        marked_rank: int | None,
    ) -> str:
        """`edges` bound the shades, and `marked_rank` gets a label under its column."""
        size, cells, mark = self.ranks_per_cell, [], ""
        for (row, column), (row_rank, column_rank, value) in self.peaks.items():
            tip = sentence.format(row_rank, column_rank, value=show(value))
            if size > 1:
                tip += f"\n{show(self.totals[row, column])} in all between"
                tip += f" {self._name(row)} and {self._name(column)}"
            cells.append(
                f'<i class="shade{bisect_left(edges, value, 1, SHADES)}" data-tip="{tip}"'
                f' style="grid-area:{row + 1}/{column + 1}">'
                f"{show(value) if self.ranks <= MOST_RANKS_WITH_PRINTED_VALUES else ''}</i>"
            )
        step = 1 << ((self.across - 1) // MOST_TICKS).bit_length()
        ticks = "".join(self._tick(n * size, n * size) for n in range(0, self.across, step))
        if marked_rank is not None:
            mark = self._tick(marked_rank, f"▲<br>{marked_rank}")
        shades = "".join(f'<i class="shade{n + 1}"></i>' for n in range(SHADES))
        labels = "".join(f"<span>{show(edge)}</span>" for edge in edges)
        grouping = f"A cell spans {size} by {size} ranks, and has the shade of its largest pair. "
        return (
            f'<div class="matrix" style="--across:{self.across}">'
            f'<div class="column-title">{column_title}</div><div class="columns">{ticks}</div>'
            f'<div class="row-title">{row_title}</div><div class="rows">{ticks}</div>'
            f'<div class="cells">{"".join(cells)}</div><div class="mark">{mark}</div>'
            f'<div class="scale"><div>{shades}</div><div>{labels}</div></div></div>'
            f"{note((grouping if size > 1 else '') + 'Point at a cell for its figures.')}"
        )

    def _name(self, index: int) -> str:
        first = index * self.ranks_per_cell
        last = min(first + self.ranks_per_cell, self.ranks) - 1
        return f"ranks {first}-{last}" if last > first else f"rank {first}"

    def _tick(self, rank: int, label: object) -> str:
        middle = 100 * (rank // self.ranks_per_cell + 0.5) / self.across
        return f'<span style="--at:{middle:.2f}%">{label}</span>'
