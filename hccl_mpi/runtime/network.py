"""What the system reports of this host's network. It is the same in every run."""

import json
import shutil
import subprocess
from pathlib import Path

from hccl_mpi.records import NamedTuple
from hccl_mpi.runtime.machine import read_word
from hccl_mpi.topology.profile import FAST_GBITS


class Network(NamedTuple):
    gbits: float
    has_rdma: bool


def own_network(root: Path = Path("/")) -> Network:
    """That of the fastest link that is up. One that reports no speed counts as fast."""
    ports = root.glob("sys/class/infiniband/*/ports/*")
    rates = [read_word(port / "rate") for port in ports if "ACTIVE" in read_word(port / "state")]
    if any(rates):
        return Network(max(float(rate.split()[0]) for rate in rates if rate), True)
    links = [each for each in root.glob("sys/class/net/*") if read_word(each / "operstate") == "up"]
    links = [each for each in links if (each / "device").exists()] or links
    limits = _rate_limits()
    speeds = (min(_speed(each), limits.get(each.name, _speed(each))) for each in links)
    return Network(max(speeds, default=FAST_GBITS), False)


def _speed(link: Path) -> float:
    """A virtual link's is made up."""
    megabits = read_word(link / "speed") if (link / "device").exists() else ""
    return int(megabits) / 1000 if megabits.isdecimal() and int(megabits) else FAST_GBITS


def _rate_limits() -> dict[str, float]:
    """Those that traffic control sets, as for containers."""
    if not (tc := shutil.which("tc") or shutil.which("/sbin/tc")):
        return {}
    try:
        listing = subprocess.run([tc, "-json", "qdisc"], capture_output=True, timeout=10).stdout
        queues = [each for each in json.loads(listing) if each["kind"] == "tbf"]
        return {each["dev"]: each["options"]["rate"] * 8e-9 for each in queues}
    except (OSError, subprocess.SubprocessError, ValueError, KeyError, TypeError):
        return {}
