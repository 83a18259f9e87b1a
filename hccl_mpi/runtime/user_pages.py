"""Finds the pages of a user's array that shared memory may replace."""

import mmap
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hccl_mpi.arguments.memory import addresses_in


def whole_pages(array: NDArray[Any]) -> range:
    """The addresses of the pages that hold nothing but the array, if they are this process's own.
    Those of a file, of another process or of a driver must stay what they are."""
    start, stop = (bounds := addresses_in(array)).start, bounds.stop
    pages = range(start + -start % mmap.PAGESIZE, stop - stop % mmap.PAGESIZE)
    is_dense = array.flags.writeable and stop - start == array.nbytes
    return pages if is_dense and pages and _is_private(pages) else range(0)


def _is_private(pages: range) -> bool:
    for line in Path("/proc/self/maps").read_text(errors="replace").splitlines():
        bounds, permissions, _, _, inode, *name = line.split()
        start, stop = (int(bound, 16) for bound in bounds.split("-"))
        is_plain = (permissions, inode) == ("rw-p", "0") and name in ([], ["[heap]"])
        if start < pages.stop and pages.start < stop and not is_plain:
            return False
    return True


def outermost(array: NDArray[Any]) -> NDArray[Any]:
    """The array that all views of this one keep alive."""
    while isinstance(array.base, np.ndarray):
        array = array.base
    return array
