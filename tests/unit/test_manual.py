"""The manual's tables are those of the registry. A failure prints the text to put there."""

from pathlib import Path

from hccl_mpi.executors import Call, registry
from hccl_mpi.executors.hccl_names import COUNTERPARTS
from hccl_mpi.schedule.collectives import Collective
from hccl_mpi.topology import Topology

MANUAL = Path(__file__).parents[2] / "docs" / "algorithms.md"


def cell(executor):
    call = Call(executor.collective, Topology.single_host(8), 1 << 20)
    text = f"`{executor.name}`"
    if executor.depth == 1:
        text += f" {executor.recipes(call, {})[0].multiple}"
    return f"**{text}**" if executor.in_order else text


def executor_rows():
    methods, needs = {}, {}
    for collective in Collective:
        executors = registry.executors(collective)
        methods.setdefault(", ".join(map(cell, executors)), []).append(collective.method)
        needs |= {each.name: each.restriction.needs for each in executors if each.restriction}
    rows = [f"| {', '.join(names)} | {cells} |" for cells, names in methods.items()]
    return "\n".join([*rows, "", *(f"- `{name}` needs {need}." for name, need in needs.items())])


def counterpart_rows():
    return "\n".join(
        f"| `{name}` | `{executor}`{f' with `level0:{level0}`' if level0 else ''} "
        f"| {f'`{link}`' if link else 'Any'} |"
        for name, _, executor, link, level0 in COUNTERPARTS
    )


def test_the_tables_are_current():
    for rows in (executor_rows(), counterpart_rows()):
        if f"-|\n{rows}\n\n" not in MANUAL.read_text(encoding="utf-8"):
            raise AssertionError(f"{MANUAL} should have these rows:\n{rows}")
