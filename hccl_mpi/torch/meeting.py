"""Lets the members of a new group exchange values through torch's store, before there is MPI."""

import json
import os
import time
from collections.abc import Callable, Iterable
from datetime import timedelta
from typing import Any

from hccl_mpi.formatting import format_ranks

LONGEST_NAP = 0.1


class Meeting:
    """The store may still hold the keys of an earlier attempt, or of a destroyed group.

    Counting attempts would not help, since torchrun's count differs between hosts. So each rank
    draws a word, and rank 0 answers under that word with the meeting's name, which it has drawn.
    """

    def __init__(self, store: Any, rank: int, size: int, timeout: timedelta) -> None:
        self.rank, self.size = rank, size
        self._store, self._seconds = store, timeout.total_seconds()
        self._round = 0
        self.name = os.urandom(8).hex()
        if rank:
            store.set(f"word/{rank}", word := self.name)
            self._await([0], lambda _: store.check([f"name/{word}"]))
            self.name = store.get(f"name/{word}").decode()
            store.set(f"{self.name}/here/{rank}", "")
        else:
            self._await(range(1, size), self._has_heard)

    def allgather(self, value: Any) -> list[Any]:
        self._round += 1
        store, prefix = self._store, f"{self.name}/{self._round}"
        if self.rank:
            store.set(f"{prefix}/{self.rank}", json.dumps(value))
            return list(json.loads(store.get(prefix)))
        others = (json.loads(store.get(f"{prefix}/{rank}")) for rank in range(1, self.size))
        store.set(prefix, text := json.dumps([value, *others]))
        return list(json.loads(text))

    def _has_heard(self, rank: int) -> bool:
        store = self._store
        if store.check([f"{self.name}/here/{rank}"]):
            return True
        if store.check([f"word/{rank}"]):
            answer = f"name/{store.get(f'word/{rank}').decode()}"
            if not store.check([answer]):
                store.set(answer, self.name)
        return False

    def _await(self, ranks: Iterable[int], has_come: Callable[[int], bool]) -> None:
        began = time.monotonic()
        while ranks := [rank for rank in ranks if not has_come(rank)]:
            waited = time.monotonic() - began
            if waited > self._seconds > 0:
                raise TimeoutError(
                    f"{format_ranks(ranks)} did not make the group within {self._seconds:g} s"
                )
            time.sleep(min(0.001 + waited / 16, LONGEST_NAP))
