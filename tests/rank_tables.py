"""Sample rank tables for the tests."""

import json
from pathlib import Path

EXAMPLES = Path(__file__).parents[1] / "examples" / "rank_tables"
HOSTS = "uneven_hosts_1.0.json"
PODS = "two_pods_1.2.json"
WIRED = "wired_2.0.json"
TOPO = "wired_2.0.topo.json"


def samples():
    return {name: json.loads((EXAMPLES / name).read_text()) for name in (HOSTS, PODS, WIRED, TOPO)}


def save(directory, documents):
    for name, document in documents.items():
        (directory / name).write_text(json.dumps(document))


def layered(*labels_per_layer):
    """A 2.0 table from one label per rank for each layer."""
    ranks = []
    for rank, labels in enumerate(zip(*labels_per_layer, strict=True)):
        levels = [{"net_layer": n, "net_instance_id": label} for n, label in enumerate(labels)]
        ranks.append({"rank_id": rank, "local_id": rank, "level_list": levels})
    return {"version": "2.0", "rank_list": ranks}
