"""Seeded profiles of a job that exchanges halos and sums, with one rank that may be late."""

import random

WALL_SECONDS = 40.0


def place(where, function, source):
    path = f"/home/ada/flow/{where.partition(':')[0]}"
    return {"where": where, "path": path, "function": function, "source": source}


def synthetic_profile(ranks, late_rank=None, missing=(), dense=False, sites=3, bins=200):
    """In the second half of the run, all others wait 60% of the time for `late_rank`."""
    generator = random.Random(ranks)
    present = [rank for rank in range(ranks) if rank not in missing]
    others = [] if late_rank is None else [rank for rank in present if rank != late_rank]
    waiting, communicating, by_rank = [[]] * ranks, [[]] * ranks, [None] * ranks
    for rank in present:
        level = 0 if late_rank in (None, rank) else 60
        waiting[rank] = [0] * (bins // 2) + [level] * (bins // 2)
        communicating[rank] = generator.choices(range(5, 16), k=bins)
        by_rank[rank] = {
            "host": f"node{rank // 64}",
            "waiting": WALL_SECONDS * level / 200,
            "communicating": WALL_SECONDS * 0.1,
            "computing": WALL_SECONDS * (0.9 - level / 200),
            "kept_others_waiting": 12.0 * len(others) if rank == late_rank else 0.0,
        }
    seconds = {
        name: sum(by_rank[rank][name] for rank in present)
        for name in ("computing", "waiting", "communicating")
    }

    def site(call, runs_in, where, share, waiting=0.0, called_from=None):
        return {
            "call": call,
            "runs_in": runs_in,
            **where,
            "called_from": called_from,
            "ranks": len(present),
            "calls": 1000 * len(present),
            "bytes": 2**20 * len(present),
            "seconds": seconds["communicating"] * share + waiting,
            "waiting": waiting,
        }

    total = place("app.py:34", "main", "comm.Allreduce(local, residual, op=MPI.SUM)")
    halo = place("halo.py:12", "exchange", "comm.Sendrecv(a, right, recvbuf=b)")
    caller = place("app.py:30", "main", "exchange(grid)")
    all_sites = [
        site("Allreduce", "hccl_mpi", total, 0.5, seconds["waiting"]),
        site("Sendrecv", "MPI", halo, 0.4, called_from=caller),
        *(
            site("Bcast", "MPI", place(f"libfoo.so+{0x1A2B + n:#x}", "", ""), 0.1 / sites)
            for n in range(sites - 2)
        ),
    ]
    delay = {"rank": late_rank, "seconds": seconds["waiting"], "from": 1, "to": 0}
    traffic = [
        [rank, peer, 2**24 if abs(peer - rank) == 1 else 8000]
        for rank in present
        for peer in (range(ranks) if dense else {(rank - 1) % ranks, (rank + 1) % ranks, 0})
        if peer != rank
    ]
    return {
        "version": 1,
        "command": "app.py --n 3",
        "ranks": ranks,
        "wall_seconds": WALL_SECONDS,
        "ended_by_error": bool(missing),
        "missing_ranks": list(missing),
        "seconds": seconds,
        "by_rank": by_rank,
        "timeline": {
            "bin_seconds": WALL_SECONDS / bins,
            "waiting": waiting,
            "communicating": communicating,
        },
        "sites": all_sites[:sites],
        "late": [{**delay, "waiting_ranks": others}] if others else [],
        "waits_for": [[rank, late_rank, 12.0] for rank in others],
        "bytes": traffic,
        "calls": {"ran_here": 120, "handed_to_mpi": {"a derived datatype": 3}, "messages": 8000},
    }
