"""Batch send/receive: its checks, the copies within a rank, and its statistics."""

import time
from typing import Any

from mpi4py import MPI

from hccl_mpi import tracing
from hccl_mpi.errors import BadValue, MismatchError
from hccl_mpi.runtime.session import Session
from hccl_mpi.transfers.flight import HEADER, Flight, Transfer, disagreement
from hccl_mpi.transfers.payloads import Payload, check_peer, read_pairs


def batch_send_recv(session: Session, sends: Any, receives: Any, name: str) -> None:
    transfers = _read("sends", sends, session.size) + _read("receives", receives, session.size)
    _check_overlaps(transfers)
    copies = _pair_own(name, transfers, session.rank)
    session.check_ready()
    began = time.monotonic_ns()
    for transfer in transfers:
        if transfer.sending:
            transfer.payload.collect()
    waited = Flight(session, name, [each for each in transfers if each.peer != session.rank]).run()
    for source, destination in copies:
        destination.payload.bytes[:] = source.payload.bytes
    for transfer in transfers:
        if not transfer.sending:
            transfer.payload.deliver()
    account(session, name, sum(each.payload.nbytes for each in transfers), began, waited)


def account(session: Session, name: str, nbytes: int, began_ns: int, waited_ns: int) -> None:
    ended_ns = time.monotonic_ns()
    session.count_transfers(name, nbytes, (ended_ns - began_ns) / 1e9)
    if session.options.trace:
        tracing.note_transfers(session.key, name, nbytes, began_ns, ended_ns, waited_ns)


def _read(name: str, given: Any, size: int) -> list[Transfer]:
    sending, transfers = name == "sends", []
    for label, buffer, peer in read_pairs(name, given, "rank"):
        if peer != MPI.PROC_NULL:
            check_peer(label, peer, size)
            payload = Payload(label, buffer, writable=not sending)
            header = HEADER.pack(payload.nbytes, payload.element.code if payload.nbytes else 0)
            transfers.append(Transfer(payload, peer, sending, header))
    return transfers


def _check_overlaps(transfers: list[Transfer]) -> None:
    """Only sends may share memory."""
    furthest = {True: (0, ""), False: (0, "")}  # Of the sends so far, and of the receives.
    for payload, _, sending, _ in sorted(transfers, key=lambda each: each.payload.address):
        if payload.nbytes:
            end, other = furthest[False] if sending else max(furthest.values())
            if payload.address < end:
                raise BadValue(f"{payload.name} overlaps {other}, expected separate memory")
            reach = payload.address + payload.nbytes, payload.name
            furthest[sending] = max(furthest[sending], reach)


def _pair_own(name: str, transfers: list[Transfer], rank: int) -> list[tuple[Transfer, Transfer]]:
    sends = [each for each in transfers if each.peer == rank and each.sending]
    receives = [each for each in transfers if each.peer == rank and not each.sending]
    if len(sends) != len(receives):
        raise BadValue(
            f"rank {rank} lists {len(sends)} sends to itself and {len(receives)} receives from "
            "itself, expected as many of each"
        )
    pairs = list(zip(sends, receives, strict=True))
    for send, receive in pairs:
        if send.header != receive.header:
            raise MismatchError(disagreement(name, rank, send, receive.header))
    return pairs
