"""Every registered executor goes through the verifier, with its declared scratch and order."""

import pytest

from hccl_mpi.cli.verify import prove
from hccl_mpi.executors import Call, flat, registry
from hccl_mpi.result_codes import InputError
from hccl_mpi.schedule.collectives import Collective
from hccl_mpi.topology import Topology

EXECUTORS = [executor for each in Collective for executor in registry.executors(each)]
LAYERED = [executor for executor in EXECUTORS if executor.depth > 1]
SHAPES = {
    "even": ("aabb", None),
    "round-robin": ("abcabc", None),
    "uneven": ("aaabbc", None),
    "uneven and wide": ("aaaaabbcc", None),
    "even pods": ("aabbccdd", "xxxxyyyy"),
    "uneven pods": ("aabbbcde", "xxxxxxyy"),
    "uneven dies in even pods": ("aaabbbbbcccccddd", "xxxxxxxxyyyyyyyy", "0110001100110001"),
    "cells": ("a" * 18 + "bb", None),
}


def label(executor):
    return f"{executor.collective.method}-{executor.name}"


def prove_all(executor, topology, pins):
    call = Call(executor.collective, topology, 1 << 20, root=topology.size * 2 // 3)
    if executor.restriction and not executor.restriction.met(call):
        return 0
    recipes = executor.recipes(call, pins)
    for recipe in recipes:
        prove(call, executor, recipe)
    return len(recipes)


@pytest.mark.parametrize("executor", EXECUTORS, ids=label)
def test_on_one_host(executor):
    pins = {1: "mesh"} if executor.name == "hierarchical" else {}
    sizes = [*range(1, 10), 12, 13]  # ci/test-long goes further.
    proved = [size for size in sizes if prove_all(executor, Topology.single_host(size), pins)]
    assert proved == {"single": [1], "ars": []}.get(executor.name, sizes)


@pytest.mark.parametrize("executor", LAYERED, ids=label)
def test_on_several_hosts(executor):
    proved = [prove_all(executor, Topology.from_hosts(*shape), {}) for shape in SHAPES.values()]
    assert all(proved) or (executor.restriction and any(proved))


@pytest.mark.parametrize("executor", LAYERED, ids=label)
def test_with_each_algorithm_below_the_top(executor):
    topology = Topology.from_hosts(*SHAPES["uneven pods"])
    proved = 0
    for word in ("mesh", *flat.algorithms(executor.collective)):
        pins = {0: word, 1: word, 2: "mesh"} if executor.depth == 3 else {0: word, 1: "mesh"}
        proved += prove_all(executor, topology, pins)
    assert proved or executor.name in ("ars", "parallel")


def test_false_declarations_are_caught():
    call = Call(Collective.ALLREDUCE, Topology.single_host(4), 1 << 20)
    ring = registry.find(call.collective, "ring")
    [recipe] = ring.recipes(call, {})
    with pytest.raises(InputError, match="chunks of scratch, but declares 0"):
        prove(call, ring, recipe._replace(multiple=0))
    with pytest.raises(InputError, match="rank order"):
        prove(call, ring._replace(in_order=True), recipe)
