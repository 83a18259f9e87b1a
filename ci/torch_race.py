"""Times torch.distributed on this library against Gloo, in turns. See docs/benchmark.md."""

import argparse
import os
from collections.abc import Callable, Iterator
from functools import partial
from statistics import geometric_mean
from typing import Any

import torch
import torch.distributed as dist
from mpi4py import MPI
from torch import nn
from torch.distributed.device_mesh import DeviceMesh
from torch.distributed.fsdp import fully_shard

import hccl_mpi.torch  # noqa: F401
from hccl_mpi.bench.stopwatch import Contender, Stopwatch
from hccl_mpi.formatting import format_bytes

SIZES = 32, 1 << 10, 32 << 10, 1 << 20, 32 << 20
Call = Callable[[], object]


def calls(nbytes: int, group: Any) -> Iterator[tuple[str, Call]]:
    """`nbytes` counts the blocks of all ranks."""
    size = group.size()
    block = torch.zeros(max(1, nbytes // 4 // size))
    whole, other = block.repeat(size), block.repeat(size)
    listed = [block.clone() for _ in range(size)]
    for function, arguments in (
        (dist.all_reduce, (whole,)),
        (dist.broadcast, (whole, 0)),
        (dist.all_gather_into_tensor, (whole, block)),
        (dist.all_gather, (listed, block)),
        (dist.reduce_scatter_tensor, (block, whole)),
        (dist.all_to_all_single, (other, whole)),
    ):
        yield function.__name__, partial(function, *arguments, group=group)


def training_step(wrap: Callable[[Any, Any], Any], group: Any) -> Call:
    torch.manual_seed(0)
    layers = nn.Linear(784, 1024), nn.ReLU(), nn.Linear(1024, 1024), nn.ReLU(), nn.Linear(1024, 10)
    model = wrap(nn.Sequential(*layers), group)
    optimizer = torch.optim.SGD(model.parameters(), 0.01)
    samples, labels = torch.randn(64, 784), torch.randint(10, (64,))

    def step() -> None:
        optimizer.zero_grad()
        nn.functional.cross_entropy(model(samples), labels).backward()
        optimizer.step()

    return step


def replicated(model: Any, group: Any) -> Any:
    return nn.parallel.DistributedDataParallel(model, process_group=group)


def sharded(model: Any, group: Any) -> Any:
    for part in *model[::2], model:
        fully_shard(part, mesh=DeviceMesh.from_group(group, "cpu"))
    return model


def say(label: str, figures: list[str]) -> None:
    if dist.get_rank() == 0:
        print(f"{label:<24}", *(f"{each:>9}" for each in figures), flush=True)


def race_calls(watch: Stopwatch, groups: list[Any]) -> None:
    gains: dict[str, list[float]] = {}
    for nbytes in SIZES:
        batch = [()] * max(1, min(32, (1 << 22) // nbytes))
        for pair in zip(*(calls(nbytes, group) for group in groups), strict=True):
            gloo, ours = watch.race([Contender(call, batch) for _, call in pair])
            gains.setdefault(pair[0][0], []).append(gloo.seconds / ours.seconds)
    say("speed-up over Gloo", [*map(format_bytes, SIZES), "mean"])
    for name, row in gains.items():
        say(name, [f"{gain:.1f}" for gain in (*row, geometric_mean(row))])


def race_steps(watch: Stopwatch, groups: list[Any]) -> None:
    say("a training step", ["Gloo, ms", "ours, ms", "speed-up", "at most"])
    for name, wrap in ("DDP", replicated), ("FSDP", sharded):
        steps = [training_step(wrap, group) for group in groups]
        steps.append(training_step(lambda model, _: model, None))  # With no communication.
        gloo, ours, alone = (t.seconds for t in watch.race([Contender(s, [()] * 4) for s in steps]))
        figures = gloo * 1e3, ours * 1e3, gloo / ours, gloo / alone
        say(name, [f"{each:.2f}" for each in figures])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--calls", type=float, default=0.3, help="seconds for each cell, or 0")
    parser.add_argument("--steps", type=float, default=6, help="seconds for each model, or 0")
    arguments = parser.parse_args()
    os.environ.setdefault("GLOO_SOCKET_IFNAME", "lo")
    torch.set_num_threads(1)
    dist.init_process_group("hccl_mpi")
    groups = [dist.new_group(backend="gloo"), dist.group.WORLD]
    for race, seconds in (race_calls, arguments.calls), (race_steps, arguments.steps):
        if seconds:
            race(Stopwatch(MPI.COMM_WORLD, seconds), groups)
    dist.destroy_process_group()


main()
