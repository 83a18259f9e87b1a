import pytest
from rank_tables import EXAMPLES, WIRED, layered, save

from hccl_mpi.cli import main


@pytest.fixture
def topo(capsys):
    def run(*arguments):
        assert main(["topo", *map(str, arguments)]) == 0
        return capsys.readouterr().out.splitlines()

    return run


def test_a_tree_of_pods_hosts_and_dies(topo):
    assert topo("--hosts", "4, 1", "--cyclic", "--pods", 2, "--dies", 2) == [
        "5 ranks, 3 dies, 2 hosts, 2 pods",
        "├─ pod 0: 4 ranks",
        "│  └─ host 0: 4 ranks",
        "│     ├─ die 0: ranks 0, 2",
        "│     └─ die 2: ranks 3-4",
        "└─ pod 1: 1 rank",
        "   └─ host 1: 1 rank",
        "      └─ die 1: rank 1",
    ]


def test_long_lists_are_shortened_unless_all_is_asked_for(topo):
    assert topo("--hosts", "512x8")[-2:] == [
        "├─ ... 508 more hosts",
        "└─ host 511: ranks 4088-4095",
    ]
    assert len(topo("--hosts", "512X8", "--all")) == 513
    assert topo("--hosts", "2x9", "--cyclic")[1] == "├─ host 0: ranks 0, 2, 4, ..., 16"


def test_the_view_of_one_rank(topo):
    lines = topo("--rank-table", EXAMPLES / WIRED, "--rank", 3)
    assert "  layer 3       group of 4, CLOS, ROCE" in lines


def test_names_stay_text(topo, tmp_path):
    save(tmp_path, {"names.json": layered(["é\x1b[2J\nb\u202e"])})
    lines = topo("--rank-table", tmp_path / "names.json")
    assert lines[1:] == [r"└─ host 0 (é\x1b[2J\nb\u202e): rank 0"]


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        ("--hosts 3,0", "'0' is neither"),
        ("--hosts 2x", "'2x' is neither"),
        ("--hosts 999999999999x8", "limit"),
        ("--ranks 0", "--ranks must be from 1"),
        ("--hosts 2,2 --pods 3", "--pods must be from 1 to 2"),
        ("--rank-table t.json --cyclic", "cannot change"),
        ("--ranks 2 --rank 2", "no rank 2"),
    ],
)
def test_bad_shapes(capsys, arguments, complaint):
    assert main(["topo", *arguments.split()]) == 2
    assert complaint in capsys.readouterr().err
