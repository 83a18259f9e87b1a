import json
from pathlib import Path

import pytest

from hccl_mpi.executors import Call
from hccl_mpi.result_codes import InputError
from hccl_mpi.schedule.collectives import Collective as C
from hccl_mpi.schedule.program import LinkKind
from hccl_mpi.selection import Choice
from hccl_mpi.selection.tuning import MAX_FILE_BYTES, load_tuning, tuning_text
from hccl_mpi.topology import Topology
from hccl_mpi.topology.profile import Profile

SAMPLE = Path(__file__).parents[1] / "tuning_version_1.json"
THREE = Topology.single_host(3)


def load(tmp_path, content):
    path = tmp_path / "tuned.json"
    path.write_bytes(content if isinstance(content, bytes) else json.dumps(content).encode())
    return load_tuning(str(path))


def sample(**changes):
    return json.loads(SAMPLE.read_text()) | changes


def first_choice(**changes):
    first, *others = sample()["choices"]
    return sample(choices=[first | changes, *others])


@pytest.mark.parametrize(
    ("collective", "nbytes", "expected"),
    [
        (C.ALLREDUCE, 8192, None),
        (C.ALLREDUCE, 16384, Choice("ring", LinkKind.p2p, 3072, 2)),
        (C.ALLREDUCE, 32768, Choice("ring", LinkKind.p2p, 3072, 2)),
        (C.ALLREDUCE, 65536, None),
        (C.ALLREDUCE, 1 << 20, Choice("mesh_two_shot", LinkKind.shared_memory, 98304, 4)),
        (C.BCAST, 1 << 40, Choice("tree", LinkKind.single_copy, 524288, 2)),
        (C.ALLTOALLV, 0, Choice("pairwise", LinkKind.p2p, 524288, 4)),
        (C.REDUCE, 32768, None),
    ],
)
def test_version_1_keeps_its_meaning(collective, nbytes, expected):
    assert load_tuning(str(SAMPLE)).preset(Call(collective, THREE, nbytes)) == expected


def test_only_the_tuned_shape_gets_the_choices(tmp_path):
    tuning = load(tmp_path, sample(ranks_per_host=[1, 2]))
    for hosts, applies in [("aab", True), ("bab", True), ("aaa", False), ("ab", False)]:
        assert bool(tuning.preset(Call(C.ALLTOALLV, Topology.from_hosts(hosts), 0))) is applies


def test_a_file_is_for_the_communicator_or_for_the_whole_job():
    tuning = load_tuning(str(SAMPLE))
    tuning.check_job("f", THREE, 6)
    tuning.check_job("f", Topology.single_host(2), 3)
    with pytest.raises(InputError, match=r"f: .* 3 ranks \(1 host of 3\), .* \(3 hosts of 1\)"):
        tuning.check_job("f", Topology.from_hosts("abc"), 3)
    with pytest.raises(InputError, match="has 2 ranks"):
        tuning.check_job("f", Topology.single_host(2), 4)


def test_files_load_alike_however_they_were_saved(tmp_path):
    clean, text = load_tuning(str(SAMPLE)), SAMPLE.read_text()
    for content in [
        text.replace("\n", "\r\n").encode("utf-8-sig"),
        text.encode("utf-16"),
        sample(choices=sample()["choices"][::-1], version="1", added_later={"a": 1}),
        sample(choices=sample()["choices"] * 2),
        first_choice(collective=" allreduce", executor="Ring", link="P2P", lanes="2"),
        first_choice(slice_bytes=3072.0, speedup=None),
    ]:
        loaded = load(tmp_path, content)
        assert (loaded, hash(loaded), loaded.digest) == (clean, hash(clean), clean.digest)
    assert load(tmp_path, first_choice(lanes=3)).digest != clean.digest


def test_version_2_keeps_its_meaning(tmp_path):
    tuning = load_tuning(str(SAMPLE.with_name("tuning_version_2.json")))
    profile = Profile().with_measured(dict(tuning.profile))
    assert profile.shared_memory == pytest.approx((0.25e-6, 0.125e-6, 8 / 160e9))
    assert profile.between_hosts == pytest.approx((40e-6, 8e-6, 8 / 2e9))
    assert profile.between_pods.gbits < 2 and profile.local_p2p == Profile().local_p2p
    expected = Choice("nested", LinkKind.shared_memory, 4096, 2)
    assert tuning.preset(Call(C.ALLREDUCE, Topology.from_hosts("aba"), 16384)) == expected
    tuning.check_job("f", THREE, 3)
    assert tuning.preset(Call(C.ALLREDUCE, THREE, 16384)) is None
    gains = [(entry, 1.5) for entry in tuning.entries]
    written = tuning_text(tuning.shape, gains, {}, dict(tuning.profile))
    assert load(tmp_path, written.encode()) == tuning
    assert load(tmp_path, tuning_text((3,), [], {}, {}).encode()).entries == ()


@pytest.mark.parametrize(
    ("content", "complaint"),
    [
        (b"", "not valid JSON"),
        (SAMPLE.read_bytes()[:400], "not valid JSON"),
        (b" " * (MAX_FILE_BYTES + 1), "larger than the limit of 4 MiB"),
        ([], "the top level must be an object"),
        (sample(format="hccl-mpi bench"), "format must be hccl-mpi tuning"),
        (sample(version=3, choices="new"), "has version 3, but .* reads up to version 2"),
        (sample(ranks_per_host=[3, 0]), r"ranks_per_host\[1\] must be a whole number from 1"),
        (
            sample(version=2, profile={"between_hosts": {"latency_us": "NaN"}}),
            "profile.between_hosts.latency_us must be a number from",
        ),
        (sample(choices=None), "choices is missing"),
        (first_choice(collective="Allsum"), r"choices\[0\].collective must be Allreduce or"),
        (first_choice(executor="rnig"), r"choices\[0\].executor must be .*ring.*, not 'rnig'"),
        (first_choice(link="rdma"), r"choices\[0\].link must be p2p or"),
        (first_choice(lanes=0), r"choices\[0\].lanes must be a whole number from 1"),
        (first_choice(slice_bytes="64K"), r"slice_bytes must be a whole number .*'64K'"),
        (first_choice(max_bytes=9000), "has no power of two from 8193 to 9000"),
        (first_choice(max_bytes=1 << 19), r"choices\[1\] overlaps the sizes of choices\[0\]"),
        (first_choice(collective="Barrier"), "min_bytes must be left out"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_damaged_file_is_refused_by_name(tmp_path, content, complaint):
    with pytest.raises(InputError, match=f"tuned.json: .*{complaint}"):
        load(tmp_path, content)
