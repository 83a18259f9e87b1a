"""Compares the ops of a reduction of objects, whose operands travel by calls that have none."""

from typing import TYPE_CHECKING, Any

from mpi4py import MPI

from hccl_mpi.diagnosis import watch
from hccl_mpi.diagnosis.signatures import name_ranks, ranks_by_value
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
    groups = ranks_by_value(dict(enumerate(codes)))
    sides = ", ".join(f"{OP_NAMES[code]} on {name_ranks(ranks)}" for code, ranks in groups.items())
    message = f"ranks disagree in {name}: op: {sides}"
    watch.pronounce(comm._session, Verdict("mismatch", message, Result.PARA))
    comm._session.raise_failure(())
