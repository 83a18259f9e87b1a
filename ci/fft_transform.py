"""A distributed FFT by mpi4py-fft, checked against NumPy's. Run it with python -m hccl_mpi."""

import numpy as np
from mpi4py import MPI
from mpi4py_fft import PFFT, newDistArray

whole = np.random.default_rng(0).random((24, 25, 26))
fft = PFFT(MPI.COMM_WORLD, whole.shape, dtype=float)
field = newDistArray(fft, forward_output=False)
field[...] = whole[fft.local_slice(False)]

spectrum = fft.forward(field).copy()
expected = np.fft.rfftn(whole, norm="forward")[fft.local_slice(True)]
np.testing.assert_allclose(spectrum, expected, atol=1e-12)
np.testing.assert_allclose(fft.backward(spectrum), whole[fft.local_slice(False)])

for transfer in fft.transfer:
    stats = transfer.comm.stats()
    assert stats.calls == 2 and not stats.handed_to_mpi, stats
fft.destroy()
