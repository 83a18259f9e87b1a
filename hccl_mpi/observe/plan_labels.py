"""A plan carries a number, by which a trace finds the decision behind it."""

import threading

labels: list[tuple[str, tuple[str, ...], str]] = []  # Executor, algorithm by level, and link.
_lock = threading.RLock()


def label_of(executor: str, levels: tuple[str, ...], link: str) -> int:
    label = executor, levels, str(link)
    with _lock:
        if label not in labels:
            labels.append(label)
        return labels.index(label)
