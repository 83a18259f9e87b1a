import json
import random
import re
import resource
from pathlib import Path

import pytest
from rank_tables import EXAMPLES, HOSTS, PODS, TOPO, WIRED, layered, samples, save

from hccl_mpi.result_codes import InputError, Result
from hccl_mpi.topology import Topology
from hccl_mpi.topology.rank_graph import RankGraph
from hccl_mpi.topology.rank_table import MAX_FILE_BYTES, load_rank_table, topology_for
from hccl_mpi.topology.rank_table.fields import MAX_RANKS

ABSENT = object()


def table_for(name):
    return WIRED if name == TOPO else name


def put(document, field, value):
    *steps, last = [int(s) if s.isdigit() else s for s in re.findall(r"\w+", field)]
    for step in steps:
        document = document[step]
    if value is ABSENT:
        del document[last]
    else:
        document[last] = value


def test_the_examples():
    assert load_rank_table(EXAMPLES / HOSTS) == Topology.from_hosts("aaabbc")
    assert load_rank_table(EXAMPLES / PODS) == Topology.from_hosts("aabbccdd", pods="xxxxyyyy")
    wired = load_rank_table(EXAMPLES / WIRED)
    assert (wired.hosts, wired.layer_ids) == (((0, 1), (2, 3)), (0, 3))


def retyped(value, chance):
    """The same content, in another order and spelling and with extra keys."""
    if isinstance(value, dict):
        members = [(key, retyped(member, chance)) for key, member in value.items()]
        return dict(chance.sample([*members, ("note", ["é", {}])], len(members) + 1))
    if isinstance(value, list):
        return [retyped(member, chance) for member in chance.sample(value, len(value))]
    if str(value).isdigit():
        return chance.choice([int(value), str(value), f" {value} ", float(value)])
    return float(value) if value in ("1.0", "1.2", "2.0") else value


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_files_as_people_save_them_load_alike(tmp_path, encoding):
    chance = random.Random(encoding)
    for name, document in samples().items():
        text = json.dumps(retyped(document, chance), indent="\t", ensure_ascii=False)
        (tmp_path / name).write_text(text, encoding, newline="\r\n")
    for name in (HOSTS, PODS, WIRED):
        loaded, clean = load_rank_table(tmp_path / name), load_rank_table(EXAMPLES / name)
        assert (loaded, loaded.layers, loaded.connections) == (
            clean,
            clean.layers,
            clean.connections,
        )


@pytest.mark.parametrize(
    ("name", "field", "value", "complaint"),
    [
        (HOSTS, "status", "initializing", "must be completed"),
        (HOSTS, "version", "3.0", "must be 1.0, 1.2 or 2.0"),
        (HOSTS, "server_count", "4", "is 4, but server_list holds 3"),
        (HOSTS, "server_list", [], "must have 1 to"),
        (HOSTS, "server_list[1].server_id", "node-a", "repeats 'node-a' of server_list[0]"),
        (HOSTS, "server_list[1].device[0].rank_id", "0", "repeats rank 0 of server_list[0]"),
        (HOSTS, "server_list[1].device[0].rank_id", "9", "rank 3 is missing"),
        (HOSTS, "server_list[1].device[0].rank_id", ABSENT, "is missing"),
        (HOSTS, "server_list[0].device[1].rank_id", True, "whole number"),
        (HOSTS, "server_list[0].device[1].rank_id", 1.5, "whole number"),
        (PODS, "super_pod_list[1].super_pod_id", "rack-1", "repeats"),
        (PODS, "super_pod_list[1].server_list[0].server_id", "node-a", "already in pod 'rack-1'"),
        (PODS, "super_pod_list[1].server_list[0].server_id", "node-z", "lacks"),
        (WIRED, "rank_count", 5, "is 5, but rank_list holds 4"),
        (WIRED, "rank_list[1].level_list[1].net_instance_id", "other", "layers must nest"),
        (WIRED, "rank_list[1].level_list[1].net_layer", 0, "repeats layer 0"),
        (WIRED, "rank_list[1].level_list", [{"net_layer": 3}], "lacks net_layer 0"),
        (WIRED, "rank_list[1].local_id", 0, "like that of rank 0"),
        (WIRED, "rank_list[1].local_id", 2, "peer_list"),
        (WIRED, "topo_file_path", "absent.json", "not a file"),
        (TOPO, "edge_count", 1, "edge_list holds 3"),
        (TOPO, "edge_list[0].local_b", 0, "same device"),
        (TOPO, "edge_list[0].protocols[0]", "SMOKE", "must be HCCS or"),
        (TOPO, "edge_list[0].local_a_ports[0]", "7", "a die and a port"),
    ],
)
def test_a_wrong_table_names_file_and_field(tmp_path, name, field, value, complaint):
    documents = samples()
    put(documents[name], field, value)
    save(tmp_path, documents)
    with pytest.raises(InputError, match=re.escape(complaint)) as caught:
        load_rank_table(tmp_path / table_for(name))
    assert str(caught.value).startswith(f"{tmp_path / name}: {field} ")


@pytest.mark.parametrize(
    ("content", "complaint"),
    [
        (b'{\n"version": }', "not valid JSON.*line 2"),
        (b'{"version": 1,\n}', "near .*1, }"),
        (b"", "the file is empty"),
        (b'{"version": "\xff"}', "not valid JSON"),
        (b"[]", "the top level must be an object"),
        (b'{"version": "1.0", "version": "2.0"}', "version is given twice"),
        (b"[" * 33 + b"]" * 33, "limit of 32 levels"),
        (b"[" * 10**6, "limit of 32 levels"),
        (b'{"version": 2, "rank_list": [' + b"0," * MAX_RANKS + b"0]}", f"1 to {MAX_RANKS} entr"),
        (b'{"rank_id": 0},' * (MAX_RANKS + 1), f"limit of {MAX_RANKS} ranks"),
    ],
    ids=lambda each: each[:20],
)
def test_unreadable_content(tmp_path, content, complaint):
    (tmp_path / "table.json").write_bytes(content)
    with pytest.raises(InputError, match=complaint):
        load_rank_table(tmp_path / "table.json")


def test_names_match_whatever_their_spaces_and_composition(tmp_path):
    save(tmp_path, {"t.json": layered(["caf\u00e9", " cafe\u0301 ", 7, "7"])})
    assert load_rank_table(tmp_path / "t.json").hosts == ((0, 1), (2, 3))


def test_absent_and_oversized_files(tmp_path):
    path = tmp_path / "table.json"
    with pytest.raises(InputError, match=r"table\.json: No such file") as caught:
        load_rank_table(path)
    assert caught.value.code == Result.OPEN_FILE_FAILURE
    with pytest.raises(InputError, match="null character"):
        load_rank_table(f"{path}\0")
    save(tmp_path, {path.name: samples()[WIRED]})
    for oversized, limit in (path.with_suffix(".topo.json"), 64), (path, 128):
        with oversized.open("wb") as file:
            file.truncate((limit << 20) + 1)
        with pytest.raises(InputError, match=f"{oversized}: larger than the limit of {limit} MiB"):
            load_rank_table(path)


def test_little_memory_is_enough_for_a_small_table_and_an_error_for_a_large_one(tmp_path):
    with (tmp_path / "large.json").open("wb") as file:
        file.truncate(MAX_FILE_BYTES)
    limits = resource.getrlimit(resource.RLIMIT_AS)
    used = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
    resource.setrlimit(resource.RLIMIT_AS, (used + (32 << 20), limits[1]))
    try:
        assert load_rank_table(EXAMPLES / WIRED).size == 4
        with pytest.raises(InputError, match=r"large\.json: too large for the memory"):
            load_rank_table(tmp_path / "large.json")
    finally:
        resource.setrlimit(resource.RLIMIT_AS, limits)


def test_a_table_of_65536_ranks(tmp_path):
    ranks = range(65536)
    save(tmp_path, {"big.json": layered([r % 8192 for r in ranks], [r % 64 for r in ranks])})
    topology = load_rank_table(tmp_path / "big.json")
    assert (topology.size, topology.host_count, topology.pod_count) == (65536, 8192, 64)


def test_where_the_topo_file_is_found(tmp_path, monkeypatch):
    def protocol(table):
        save(tmp_path, {"t.json": table})
        return RankGraph(load_rank_table(tmp_path / "t.json"), 0).links(0, 0, 1)[0].protocol

    def wired_with(name, protocol):
        topo = samples()[TOPO]
        topo["edge_list"][0]["protocols"] = [protocol]
        save(tmp_path, {name: topo})

    table = samples()[WIRED]
    assert protocol(table) == "LOCAL"
    wired_with("t.topo.json", "SIO")
    assert protocol(table) == "SIO"
    wired_with("set.json", "TCP")
    monkeypatch.setenv("HCCL_TOPO_FILE_PATH", str(tmp_path / "set.json"))
    assert protocol(table) == "TCP"
    wired_with("named.json", "PCIE")
    assert protocol(table | {"topo_file_path": "named.json"}) == "PCIE"


def test_a_table_describes_the_world_or_else_the_communicator():
    path = EXAMPLES / HOSTS
    assert topology_for(path, [5, 0, 3, 1], 6).hosts == ((0,), (1, 3), (2,))
    assert topology_for(path, range(5, -1, -1), 6).hosts == ((0,), (1, 2), (3, 4, 5))
    assert topology_for(path, range(6, 12), 12).hosts == ((0, 1, 2), (3, 4), (5,))
    with pytest.raises(InputError, match="6 ranks, but the communicator has 2 and COMM_WORLD 4"):
        topology_for(path, [0, 1], 4)


def fields_of(value, path=""):
    members = value.items() if isinstance(value, dict) else enumerate(value)
    for key, member in members:
        yield f"{path}.{key}"
        if isinstance(member, dict | list):
            yield from fields_of(member, f"{path}.{key}")


JUNK = [ABSENT, None, True, -1, 0, 1, 3, 10**30, 0.5, float("nan"), "", " ", "x", "0/0", "²"]
JUNK += ["\0", "\ud800", "9" * 5000, "node-b", "PEER2NET", "1DMESH", [], [[]], [{}], {}]


@pytest.mark.parametrize("name", [HOSTS, PODS, WIRED, TOPO])
def test_fuzzed_tables_load_or_raise_a_problem(tmp_path, name):
    chance = random.Random(name)
    save(tmp_path, samples())
    clean = (tmp_path / name).read_bytes()
    outcomes = set()
    for _ in range(400):
        if chance.random() < 0.8:
            document = json.loads(clean)
            put(document, chance.choice(list(fields_of(document))), chance.choice(JUNK))
            save(tmp_path, {name: document})
        else:
            cut = chance.randrange(len(clean))
            noise = chance.randbytes(chance.randrange(3))
            (tmp_path / name).write_bytes(clean[:cut] + noise + clean[cut + chance.randrange(9) :])
        try:
            topology = load_rank_table(tmp_path / table_for(name))
        except InputError as problem:
            assert str(problem).startswith(str(tmp_path)) and str(problem).isprintable()
            outcomes.add("refused")
            continue
        graph = RankGraph(topology, 0)
        assert all(sum(graph.group_sizes(layer)) == topology.size for layer in graph.layers)
        assert graph.mesh_type and str(graph).replace("\n", "").isprintable()
        outcomes.add("loaded")
    assert outcomes == {"loaded", "refused"}


@pytest.mark.parametrize(
    "instances",
    [
        [
            {"rank_id": str(rank), "server_id": host, "devices": [{"device_id": "0"}]}
            for rank, host in ((2, "b"), (0, "a"), (1, "a"))
        ],
        [
            {"pod_name": "one", "server_id": "a", "devices": [{"device_id": "0"}] * 2},
            {"pod_name": "two", "server_id": "b", "devices": [{"device_id": "0"}]},
        ],
    ],
    ids=["ranks", "containers"],
)
def test_the_oldest_format(tmp_path, instances):
    table = {"group_count": "1", "group_list": [{"group_name": "", "instance_list": instances}]}
    save(tmp_path, {"old.json": table})
    topology = load_rank_table(tmp_path / "old.json")
    assert topology.hosts == ((0, 1), (2,)) and topology.pod_count == 1


def test_a_port_may_be_a_word(tmp_path):
    address = {"addr": "192.0.2.1", "ports": ["d2h"]}
    level = {
        "net_layer": 0,
        "net_instance_id": "a",
        "net_type": "MESH",
        "rank_addr_list": [address],
    }
    table = {"version": "2.0", "rank_list": [{"rank_id": 0, "level_list": [level]}]}
    save(tmp_path, {"t.json": table})
    (endpoint,) = RankGraph(load_rank_table(tmp_path / "t.json"), 0).endpoints(0)
    assert (endpoint.address, endpoint.die) == ("192.0.2.1", 0)


@pytest.mark.parametrize("entry", [b"{},", b"0.5,"])
def test_a_table_of_tiny_items_is_refused_before_it_is_parsed(tmp_path, entry):
    (tmp_path / "t.json").write_bytes(b'{"rank_list": [' + entry * 10_000_000 + b"{}]}")
    with pytest.raises(InputError, match="more than the limit of 8388608 objects"):
        load_rank_table(tmp_path / "t.json")


@pytest.mark.parametrize("entry", [b"{},", b'{"a":1},'])
def test_parsing_stops_early_among_objects_that_are_no_ranks(tmp_path, entry):
    (tmp_path / "t.json").write_bytes(b'{"rank_list": [' + entry * 300_000 + b"not reached")
    with pytest.raises(InputError, match="more than the limit of 262144 objects"):
        load_rank_table(tmp_path / "t.json")
