"""What mpirun and srun tell a process through its environment, before MPI has started."""

import multiprocessing
import os
from collections.abc import Mapping
from typing import NamedTuple

TORCH_VARIABLES = "RANK", "WORLD_SIZE", "LOCAL_RANK", "LOCAL_WORLD_SIZE"
# Each launcher's names for those. Slurm comes last, since mpirun may run inside it.
_LAUNCHERS = (
    tuple(f"OMPI_COMM_WORLD_{each}" for each in ("RANK", "SIZE", "LOCAL_RANK", "LOCAL_SIZE")),
    tuple(f"MV2_COMM_WORLD_{each}" for each in ("RANK", "SIZE", "LOCAL_RANK", "LOCAL_SIZE")),
    ("PMI_RANK", "PMI_SIZE", "MPI_LOCALRANKID", "MPI_LOCALNRANKS"),
    ("PMI_RANK", "PMI_SIZE", "PALS_LOCAL_RANKID", "PALS_LOCAL_SIZE"),
)
# With one of these, MPI_Init turns to a launcher.
_CONTACTS = "PMI_RANK", "PMI_ID", "PMIX_RANK", "OMPI_COMM_WORLD_RANK", "PALS_RANKID"
PREFIXES = "PMI_", "PMIX_", "MPI_LOCAL", "HYDRA_", "HYDI_", "I_MPI_PMI", "OMPI_COMM_WORLD_"

exported: dict[str, str] = {}  # By us, and not by the user or by torchrun.


class Place(NamedTuple):
    rank: int
    size: int
    local_rank: int
    local_size: int


def export_variables(place: Place | None = None) -> None:
    """Those that are missing. If others contradict the launcher, it is not what numbers torch's."""
    if place := place or own_place(os.environ):
        values = dict(zip(TORCH_VARIABLES, map(str, place), strict=True))
        if all((os.environ.get(name) or values[name]) == values[name] for name in [*values][:2]):
            missing = {name: value for name, value in values.items() if not os.environ.get(name)}
            exported.update(missing)
            os.environ.update(missing)


def own_place(environment: Mapping[str, str]) -> Place | None:
    if is_worker(environment):
        return None
    for names in _LAUNCHERS:
        if all(environment.get(name, "").isdecimal() for name in names):
            return Place(*(int(environment[name]) for name in names))
    return _place_in_slurm(environment)


def has_started_job(environment: Mapping[str, str]) -> bool:
    """Whether MPI_Init would find a launcher that has started this very process."""
    return any(name in environment for name in _CONTACTS) and not is_worker(environment)


def is_worker(environment: Mapping[str, str]) -> bool:
    """Of torchrun or spawn. If srun has started those, their workers inherit its variables."""
    return is_child() or "TORCHELASTIC_RUN_ID" in environment


def is_child() -> bool:
    """parent_process() would not tell while a spawned child imports the main module."""
    return multiprocessing.current_process().name != "MainProcess"


def _place_in_slurm(environment: Mapping[str, str]) -> Place | None:
    """A batch script lacks the step's variables. What is typed into `srun --pty` is no rank."""
    if "SLURM_PTY_PORT" in environment:
        return None
    try:
        names = "SLURM_PROCID", "SLURM_STEP_NUM_TASKS", "SLURM_LOCALID", "SLURM_NODEID"
        rank, size, local_rank, node = (int(environment[name]) for name in names)
        counts = []
        for run in environment["SLURM_STEP_TASKS_PER_NODE"].split(","):  # Such as 4(x2),3
            count, _, repeats = run.rstrip(")").partition("(x")
            counts += [int(count)] * int(repeats or 1)
        return Place(rank, size, local_rank, counts[node])
    except (LookupError, ValueError):
        return None
