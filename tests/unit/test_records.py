"""Our named tuples behave as Python's own."""

import copy
import pickle
import typing

import pytest

from hccl_mpi import records


class Ours(records.NamedTuple):
    rank: int
    peers: tuple[int, ...] = ()
    name: str = "ring"

    @property
    def degree(self):
        return len(self.peers)


class Pythons(typing.NamedTuple):
    rank: int
    peers: tuple[int, ...] = ()
    name: str = "ring"

    @property
    def degree(self):
        return len(self.peers)


def matched(cls):
    match cls(3, (4,)):
        case cls(rank, peers):
            return rank, peers


@pytest.mark.parametrize(
    "use",
    [
        lambda cls: cls(1),
        lambda cls: cls(name="tree", rank=2),
        lambda cls: (cls(1, (2, 3)).degree, cls(1).name, cls._fields, hash(cls(1))),
        lambda cls: cls(1)._replace(peers=(5,)),
        lambda cls: cls._make([1, (), "mesh"])._asdict(),
        lambda cls: pickle.loads(pickle.dumps(cls(1, (2,)))),
        lambda cls: copy.deepcopy(cls(1, name="star")),
        matched,
    ],
)
def test_the_same_answers(use):
    assert use(Ours) == use(Pythons)
    assert repr(use(Ours)) == repr(use(Pythons)).replace("Pythons", "Ours")


@pytest.mark.parametrize(
    "misuse",
    [
        lambda cls: cls(),
        lambda cls: cls(1, (), "ring", 4),
        lambda cls: cls(1, size=2),
        lambda cls: cls(1)._replace(size=2),
        lambda cls: setattr(cls(1), "rank", 2),
        lambda cls: setattr(cls(1), "size", 2),
    ],
)
@pytest.mark.parametrize("cls", [Ours, Pythons])
def test_the_same_refusals(cls, misuse):
    with pytest.raises((TypeError, ValueError, AttributeError)):
        misuse(cls)
