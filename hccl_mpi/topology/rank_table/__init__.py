"""Reads HCCL's rank tables, which describe a topology in place of discovery."""

import os
from collections.abc import Sequence
from pathlib import Path

from hccl_mpi.result_codes import InputError, Result
from hccl_mpi.topology.rank_table.fields import Field, read_json, reading
from hccl_mpi.topology.rank_table.levels import read_levels
from hccl_mpi.topology.rank_table.servers import read_groups, read_servers
from hccl_mpi.topology.rank_table.topo_file import TopoFile
from hccl_mpi.topology.topology import Topology

MAX_FILE_BYTES = 128 << 20  # 2 KiB for each of 65,536 ranks.
_READ_AS = {"1": "1.0", "1.0": "1.0", "1.2": "1.2", "2": "2.0", "2.0": "2.0"}


def load_rank_table(path: str | os.PathLike[str]) -> Topology:
    with reading(file := Path(os.path.expanduser(path))):
        return _read_table(file, read_json(file, MAX_FILE_BYTES))


def _read_table(file: Path, table: Field) -> Topology:
    if status := table.get("status"):
        status.word(("completed",))
    if table.get("group_list") and not table.get("server_list") and not table.get("rank_list"):
        return read_groups(table)
    version = _READ_AS.get(str(table["version"].value).strip())
    if version is None:
        raise table["version"].must_be("1.0, 1.2 or 2.0")
    if version == "2.0":
        return read_levels(table, _topo_file(file, table))
    return read_servers(table)


def topology_for(
    path: str | os.PathLike[str], ranks_in_world: Sequence[int], world_size: int
) -> Topology:
    """A communicator's part of a table of COMM_WORLD, or else a table of just that communicator."""
    topology = load_rank_table(path)
    size = len(ranks_in_world)
    # Spawned or connected processes have no rank in this COMM_WORLD.
    in_world = all(0 <= rank < world_size for rank in ranks_in_world)
    if topology.size == world_size and in_world:
        return topology.subset(ranks_in_world)
    if topology.size == size:
        return topology
    expected = f"the communicator has {size}"
    if in_world and size != world_size:
        expected += f" and COMM_WORLD {world_size}"
    raise InputError(f"{path}: has a rank_id for {topology.size} ranks, but {expected}")


def _topo_file(table_path: Path, table: Field) -> TopoFile | None:
    if named := table.get("topo_file_path"):
        if not (isinstance(named.value, str) and named.value.isprintable()):
            raise named.must_be("a path without control characters")
        path = table_path.parent / os.path.expanduser(named.value.strip())
        if not os.path.isfile(path):
            raise named.problem(f"leads to {path}, which is not a file", Result.OPEN_FILE_FAILURE)
        return TopoFile(path)
    if from_environment := os.environ.get("HCCL_TOPO_FILE_PATH", "").strip():
        return TopoFile(Path(os.path.expanduser(from_environment)))
    beside = table_path.with_suffix(".topo.json")
    return TopoFile(beside) if os.path.exists(beside) else None
