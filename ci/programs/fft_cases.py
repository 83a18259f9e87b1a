"""mpi4py-fft's forward and backward 3-D transform of complex numbers."""
# mypy: disable-error-code="import-not-found, import-untyped"

from collections.abc import Iterator
from typing import Any

import numpy as np
from mpi4py_fft import PFFT, newDistArray
from sides import PLAIN, WORLDS, Case


def cases() -> Iterator[Case]:
    for length in 32, 64, 128:
        yield from cases_of(length)


def cases_of(length: int) -> Iterator[Case]:
    """Both sides run one PFFT, so they share plans and arrays. The other lends communicators."""
    ffts = [PFFT(world, (length,) * 3, dtype=complex) for world in WORLDS]
    comms = [[transfer.comm for transfer in each.transfer] for each in ffts]
    fft = ffts[PLAIN]
    field, spectrum, back = (newDistArray(fft, forward) for forward in (False, True, False))
    field[...] = np.random.default_rng(WORLDS[PLAIN].rank).random((*field.shape, 2)) @ [1, 1j]
    stages = [stage.forward for stage in fft.xfftn]
    # Without the serial transforms between them, each transpose feeds the next.
    pencils = [stages[0].output_array, *(stage.input_array for stage in stages[1:])]
    hops = list(zip(fft.transfer, pencils, pencils[1:], strict=False))

    def enter(side: int) -> None:
        for transfer, comm in zip(fft.transfer, comms[side], strict=True):
            transfer.comm = comm
        for stage in stages:  # What the other side left must not pass for a result.
            stage.input_array[...] = stage.output_array[...] = np.nan

    def transposes(side: int) -> list[Any]:
        for transfer, source, target in hops:
            transfer.forward(source, target)
        for transfer, source, target in reversed(hops):
            transfer.backward(target, source)
        return pencils

    def enter_transposes(side: int) -> None:
        enter(side)
        pencils[0][...] = field

    def transform(side: int) -> list[Any]:
        return [fft.forward(field, spectrum), fft.backward(spectrum, back)]

    yield Case(f"transposes {length}^3", transposes, joined, enter_transposes)
    yield Case(f"transform {length}^3", transform, joined, enter)
    for each in ffts:
        each.destroy()


def joined(arrays: list[Any]) -> Any:
    return np.concatenate([np.asarray(array).ravel() for array in arrays])
