"""The statistics and checks behind the figures for whole jobs."""

import math
import runpy
from pathlib import Path

import numpy as np
import pytest

script = runpy.run_path(str(Path(__file__).parents[2] / "ci" / "compare_jobs.py"))
estimate, check_results, Run = script["estimate"], script["check_results"], script["Run"]


@pytest.mark.parametrize("pairs", [6, 11, 30])
def test_the_interval_holds_the_true_ratio_19_times_in_20(pairs):
    trials = 1.03 * np.exp(0.02 * np.random.default_rng(pairs).standard_t(3, (2000, pairs)))
    held = [low <= 1.03 <= high for low, _, high in map(estimate, trials.tolist())]
    assert 0.94 < np.mean(held) < 0.98


def test_a_disturbed_job_does_not_move_the_estimate():
    assert estimate([1.02] * 19 + [0.3]) == pytest.approx((1.02, 1.02, 1.02))


@pytest.mark.parametrize("results", [[1.0, 2.001], [1.0], [1.0, math.nan]])
def test_other_results_end_the_comparison(results):
    with pytest.raises(SystemExit, match="plain MPI first gave"):
        check_results(Run(1, 1, results), Run(1, 1, [1.0, 2.0]), 1e-8)
