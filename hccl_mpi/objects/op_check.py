"""Compares the ops of a reduction of objects, whose operands travel by calls that have none."""

from typing import TYPE_CHECKING, Any

from mpi4py import MPI

from hccl_mpi.diagnosis import watch
from hccl_mpi.diagnosis.signatures import contrast
from hccl_mpi.diagnosis.verdicts import Verdict
from hccl_mpi.elements import OP_NAMES, USER_OP
from hccl_mpi.objects.envelopes import ENVELOPE_BYTES
from hccl_mpi.problems import Result

if TYPE_CHECKING:
    from hccl_mpi.comm import Comm

# SUM is 0, which an envelope has from the start.
_CODES = {getattr(MPI, name).handle: code for code, name in enumerate(OP_NAMES[:USER_OP])}
_OP_BYTES = slice(ENVELOPE_BYTES - 1, None, ENVELOPE_BYTES)


def with_op(envelope: bytes | bytearray, op: Any) -> bytearray:
    marked = bytearray(envelope)
    marked[-1] = _CODES.get(op.handle, USER_OP) if isinstance(op, MPI.Op) else USER_OP
    return marked


def compare_ops(comm: "Comm", envelopes: bytearray, name: str) -> None:
    codes = envelopes[_OP_BYTES]
    if codes.count(codes[0]) == len(codes) or not comm._session.options.checks_signatures:
        return
    (difference,) = contrast("op", {rank: OP_NAMES[code] for rank, code in enumerate(codes)})
    message = f"ranks disagree in {name}: {difference}"
    watch.pronounce(comm._session, Verdict("mismatch", message, Result.PARA))
    comm._session.raise_failure(())
