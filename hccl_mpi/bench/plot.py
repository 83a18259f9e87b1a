"""Draws the speed-up over MPI's own collectives, from the JSON of one or more jobs."""

import io
from collections import defaultdict
from collections.abc import Sequence
from math import inf
from pathlib import Path
from typing import Any

from hccl_mpi.bench.output_files import check_writable, replace_file
from hccl_mpi.bench.results import FORMAT, MPI_SIDE, VERSION
from hccl_mpi.formatting import format_bytes
from hccl_mpi.result_codes import InputError, Result
from hccl_mpi.topology.rank_table.fields import MAX_RANKS, Field, read_json

MAX_FILE_BYTES = 64 << 20
MAX_ROWS = 1 << 17
MAX_PANELS = 64
COLUMNS = 4
MOST_TICKS = 6
_KINDS = ("png", "svg", "pdf")
_STROKES = ("-o", "--s", ":^", "-.D")

Line = tuple[str, str]  # The MPI, which has a colour, and the rest of the label, which a stroke.
Panels = dict[str, dict[Line, dict[int, float]]]


def check_plot(path: Path) -> None:
    if path.suffix[1:].lower() not in _KINDS:
        raise InputError(f"--plot is {path}, expected a name that ends in .png, .svg or .pdf")
    check_writable(path)
    try:
        import matplotlib  # noqa: F401
    except ImportError:
        raise InputError("--plot needs the package matplotlib", Result.NOT_FOUND) from None


def read_results(path: Path) -> Field:
    document = read_json(path, MAX_FILE_BYTES)
    document["format"].word([FORMAT])
    document["version"].integer(VERSION, lowest=1)
    return document


def plot(documents: Sequence[Field], path: Path) -> None:
    import matplotlib

    panels = _panels(documents)
    if not 0 < len(panels) <= MAX_PANELS:
        raise InputError(
            f"--plot: the results of the suite `collectives` would fill {len(panels)} panels, "
            f"expected 1 to {MAX_PANELS}"
        )
    picture = io.BytesIO()
    with matplotlib.rc_context({"text.parse_math": False, "font.size": 9}):
        _figure(panels).savefig(picture, format=path.suffix[1:].lower(), dpi=120)
    replace_file(path, picture.getvalue())


def _panels(documents: Sequence[Field]) -> Panels:
    panels: Panels = defaultdict(lambda: defaultdict(dict))
    for document in documents:
        job = document["job"]
        ranks, hosts = (job[key].integer(MAX_RANKS) for key in ("ranks", "hosts"))
        shape = f"{ranks} ranks" + (f" on {hosts} hosts" if hosts > 1 else "")
        shape += ", oversubscribed" if job["oversubscribed"].value is True else ""
        for row in document["rows"].entries(MAX_ROWS, least=0):
            nbytes = row["nbytes"].integer(1 << 62)
            if row["suite"].name() != "collectives" or not nbytes:
                continue
            ratio = row["ratios"][MPI_SIDE]
            if type(ratio.value) not in (int, float) or not 0 < ratio.value < inf:
                raise ratio.must_be("a positive number")
            configuration = row.get("configuration")
            line = job["mpi"].name(), shape + (f", {configuration.name()}" if configuration else "")
            title = f"{row['call'].name()}, {row['variant'].name()}"
            if nbytes in panels[title][line]:
                raise row.problem(f"repeats {title} of {nbytes} bytes on {', '.join(line)}")
            panels[title][line][nbytes] = ratio.value
    return panels


def _figure(panels: Panels) -> Any:
    from matplotlib.figure import Figure

    lines = list(dict.fromkeys(line for panel in panels.values() for line in panel))
    colours, strokes = (list(dict.fromkeys(part)) for part in zip(*lines, strict=True))
    columns = min(COLUMNS, len(panels) + 1)
    rows = len(panels) // columns + 1  # With a cell to spare for the legend.
    figure = Figure(figsize=(3.4 * columns, 2.8 * rows + 0.3), layout="constrained")
    cells = list(figure.subplots(rows, columns, sharey=True, squeeze=False).flat)
    drawn = {}
    for axes, (title, panel) in zip(cells, panels.items(), strict=False):
        for line, ratios in panel.items():
            stroke = _STROKES[strokes.index(line[1]) % len(_STROKES)]
            points = zip(*sorted(ratios.items()), strict=True)
            [drawn[line]] = axes.plot(*points, stroke, color=f"C{colours.index(line[0])}", ms=4)
        _dress(axes, title, max((sorted(ratios) for ratios in panel.values()), key=len))
    for axes in cells[len(panels) :]:
        axes.set_axis_off()
    labels = [", ".join(line) for line in drawn]
    cells[-1].legend(drawn.values(), labels, loc="center", frameon=False, handlelength=3)
    figure.supylabel("speed-up over MPI's own call")
    figure.supxlabel("bytes in the whole vector")
    return figure


def _dress(axes: Any, title: str, sizes: list[int]) -> None:
    axes.set_title(title)
    axes.set_xscale("log", base=2)
    axes.set_yscale("log", base=2)
    ticks = sizes[:: -(-len(sizes) // MOST_TICKS)]
    axes.set_xticks(ticks, [format_bytes(size) for size in ticks])
    axes.yaxis.set_major_formatter("{x:g}x")
    axes.minorticks_off()
    axes.axhline(1, color="black", linewidth=0.8)
    axes.grid(alpha=0.3)
