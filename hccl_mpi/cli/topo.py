"""Draw the hosts, dies and pods of a shape, a rank table or the running job."""

import argparse
import os

from hccl_mpi.cli._shape_options import add_shape_arguments, shape_given, topology_from
from hccl_mpi.formatting import format_ranks, ranks_by_value
from hccl_mpi.topology import Topology
from hccl_mpi.topology.discovery import discover
from hccl_mpi.topology.drawing import draw
from hccl_mpi.topology.rank_graph import RankGraph
from hccl_mpi.topology.rank_table import topology_for


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_shape_arguments(parser)
    parser.add_argument("--all", action="store_true", help="shorten no list")
    parser.add_argument("--rank", type=int, metavar="R", help="add the rank graph as R sees it")


def run(arguments: argparse.Namespace) -> int:
    topology = topology_from(arguments) if shape_given(arguments) else _live_topology()
    gpu_lines = [] if shape_given(arguments) else _live_gpus()
    if topology is not None:
        lines = [draw(topology, everything=arguments.all), *gpu_lines]
        if arguments.rank is not None:
            graph = RankGraph(topology, arguments.rank)
            lines += ["", f"seen from rank {arguments.rank}", *_facts(graph)]
        print("\n".join(lines))
    return 0


def _live_topology() -> Topology | None:
    """The job's topology on rank 0, which prints it, and None on the others."""
    from mpi4py import MPI

    world = MPI.COMM_WORLD
    discovered = discover(world)
    if world.rank != 0:
        return None
    table = os.environ.get("RANK_TABLE_FILE", "").strip()
    return topology_for(table, range(world.size), world.size) if table else discovered


def _live_gpus() -> list[str]:
    """Collective. Only rank 0 gets the lines."""
    from mpi4py import MPI

    from hccl_mpi.runtime import gpus

    seen = MPI.COMM_WORLD.gather(", ".join(gpus.visible_devices())) or []
    groups = ranks_by_value({rank: names for rank, names in enumerate(seen) if names})
    lines = [f"  {format_ranks(ranks)}: {names}" for names, ranks in groups.items()]
    gpu_path = os.environ.get("HCCL_MPI_GPU_PATH", "").strip().lower()
    return ["", "GPUs", *lines, f"  {gpus.describe_paths(gpu_path)}"] if lines else []


def _facts(graph: RankGraph) -> list[str]:
    facts = {}
    for layer in graph.layers:
        protocols = sorted({name for end in graph.endpoints(layer) for name in end.protocols})
        facts[f"layer {layer}"] = (
            f"group of {len(graph.group(layer))}, {graph.shape(layer)}, "
            f"{' '.join(protocols) or 'no endpoints'}"
        )
    facts["mesh type"] = graph.mesh_type
    flags = {
        "uneven dies": graph.uneven_dies,
        "uneven pods": graph.uneven_pods,
        "flat NHR": graph.flat_nhr,
        "ARS": graph.ars,
        "PCIe mix": graph.pcie_mix,
    }
    facts |= {name: "yes" if flag else "no" for name, flag in flags.items()}
    facts["logical pods"] = str(len(graph.hosts_per_logical_pod))
    return [f"  {name:<14}{value}" for name, value in facts.items()]
