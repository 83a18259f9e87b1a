"""Chooses between torch's timeout and ours."""

import os
from datetime import timedelta

from hccl_mpi.runtime.config import read_options


def limit_for(timeout: timedelta) -> float:
    """In seconds, or 0. torch always gives one, so the variable could otherwise never count."""
    limits = timeout.total_seconds(), read_options({}, os.environ).timeout
    return min(filter(None, limits), default=0)
