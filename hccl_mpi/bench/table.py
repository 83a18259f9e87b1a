"""Results as text, line by line, so that each cell shows as soon as it is measured."""

from collections.abc import Iterator
from typing import Any

from hccl_mpi.bench.results import COPY_SIDE, Row, means
from hccl_mpi.formatting import format_bytes


def job_lines(job: dict[str, Any]) -> Iterator[str]:
    oversubscribed = ", oversubscribed" if job["oversubscribed"] else ""
    yield f"hccl_mpi {job['hccl_mpi']} on {job['mpi']}, mpi4py {job['mpi4py']}"
    yield f"ranks: {job['ranks']}, hosts: {job['hosts']}, cores: {job['cores']}{oversubscribed}"
    yield f"CPU: {job['cpu']}"
    yield "Times are medians in microseconds. A ratio above 1 means that hccl_mpi is faster."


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
