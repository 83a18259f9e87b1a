"""Heat's operations that communicate most."""
# mypy: disable-error-code="import-not-found, import-untyped"

from collections.abc import Callable, Iterator
from typing import Any

import heat as ht
import numpy as np
from sides import WORLDS, Case

# Heat works on a duplicate of the world, and parts of it ignore a communicator that is passed in.
HANDLES = [world.Dup() for world in WORLDS]


def enter(side: int) -> None:
    ht.MPI_WORLD.handle = HANDLES[side]


def case(name: str, operation: Callable[[], Any]) -> Case:
    return Case(name, lambda side: operation(), lambda result: result.larray.numpy(), enter)


def random(*shape: int, split: int | None = 0) -> Any:
    return ht.array(np.random.default_rng(shape).random(shape), split=split)


def cases() -> Iterator[Case]:
    small, large, cube = random(128, 128), random(1024, 1024), random(64, 64, 64)
    wide, columns = random(64, 4096), random(512, 512, split=1)
    left, right = random(256, 256), random(256, 256, split=1)
    points, centers = random(1024, 16), random(8, 16, split=None)
    keys, tall = random(256, 4), random(2048, 32)

    def k_means() -> Any:
        return ht.cluster.KMeans(8, init=centers, max_iter=3, tol=0).fit(points).cluster_centers_

    yield case("resplit 0 to 1, 128x128", lambda: ht.resplit(small, 1))
    yield case("resplit 0 to 1, 1024x1024", lambda: ht.resplit(large, 1))
    yield case("resplit 0 to 2, 64^3", lambda: ht.resplit(cube, 2))
    yield case("resplit 0 to None, 1024x1024", lambda: ht.resplit(large, None))
    yield case("resplit 1 to None, 512x512", lambda: ht.resplit(columns, None))
    yield case("sum of all, 128x128", lambda: ht.sum(small))
    yield case("sum, 64x4096", lambda: ht.sum(wide, axis=0))
    yield case("mean, 64x4096", lambda: ht.mean(wide, axis=0))
    yield case("var, 64x4096", lambda: ht.var(wide, axis=0))
    # Open MPI cuts a longer result, which Heat's op does not expect, and gets it wrong.
    yield case("argmax, 2048x32", lambda: ht.argmax(tall, axis=0))
    yield case("cumsum, 64x4096", lambda: ht.cumsum(wide, axis=0))
    yield case("matmul 0 by 0, 256x256", lambda: left @ left)
    yield case("matmul 1 by 0, 256x256", lambda: right @ left)
    yield case("sort, 256x4", lambda: ht.sort(keys, axis=0)[0])
    yield case("qr, 2048x32", lambda: ht.linalg.qr(tall).Q)
    yield case("cdist, 1024x16", lambda: ht.spatial.cdist(points, quadratic_expansion=True))
    yield case("k-means, 1024x16", k_means)
