"""The report's process, on the boards of imagined jobs."""

import json

import pytest
from synthetic_boards import ALL, CHAIN, boards, report


def late_lines(summary):
    return [line.strip() for line in summary.splitlines() if "late:" in line or "uneven:" in line]


@pytest.mark.parametrize("pattern", [CHAIN, ALL])
def test_one_late_rank_among_a_thousand(pattern, tmp_path):
    job = boards(1000, lambda step: 617 if step % 2 else None, steps=20, pattern=pattern)
    summary = report(job, path := tmp_path / "job.json")
    assert "1000 ranks, 0.02 s: 50% computing, 50% waiting for late ranks, 0% comm" in summary
    assert late_lines(summary) == [
        "late: rank 617 kept others waiting 9.99 s, on its way from app.py:12 to app.py:12"
    ]
    figures = json.loads(path.read_text())
    assert {late for _, late, _ in figures["waits_for"]} == {617}
    assert figures["timeline"]["waiting"][0] == [0, 100] * 10


def test_a_balanced_job_accuses_no_one():
    assert not late_lines(report(boards(4, lambda step: step if step < 4 else None)))


def test_ranks_that_are_late_in_turn_are_not_accused():
    (line,) = late_lines(report(boards(4, lambda step: step % 4)))
    assert line.startswith("uneven: various ranks kept others waiting 0.3 s")


def test_a_late_rank_stands_out_from_the_noise_of_the_others():
    late, uneven = late_lines(report(boards(4, lambda step: 3 if step < 60 else step % 4)))
    assert late.startswith("late: rank 3 kept others waiting 0.21 s") and "0.09 s" in uneven


def test_counts_beyond_32_bits_are_exact(tmp_path):
    summary = report(boards(2, lambda _: None, calls=10**12 + 1), path := tmp_path / "job.json")
    (site,) = json.loads(path.read_text())["sites"]
    assert (site["calls"], site["bytes"]) == (2 * 10**12 + 2, 16 * 10**12 + 16)
    assert " 2000000000002 " in summary


def test_a_rank_that_gave_no_figures_is_named(tmp_path):
    job = boards(4, lambda _: 2)
    job[1] = None
    summary = report(job, page := tmp_path / "job.html", has_failed=True)
    assert "The figures lack rank 1" in summary and "late: rank 2 " in summary
    assert "No figures came from rank 1" in page.read_text()


def test_a_rank_that_ends_early_with_finer_samples_waits_for_the_last():
    early, late = boards(2, lambda _: None, steps=100)
    late["profile"] |= {"level": 1, "interval_ns": 2_000_000, "ended_ns": 200_000_000}
    summary = report([early, late])
    assert "0.2 s: 75% computing, 25% waiting" in summary
    assert "late: rank 1 kept others waiting 0.1 s" in summary


def test_the_page_shows_the_figures_of_the_json(tmp_path):
    job = boards(4, lambda step: 2 if step % 4 else None)
    for name in "job.json", "job.html":
        report(job, tmp_path / name)
    figures, page = json.loads((tmp_path / "job.json").read_text()), tmp_path / "job.html"
    assert figures["seconds"]["waiting"] == pytest.approx(0.225)
    assert figures["waits_for"][0] == [0, 2, pytest.approx(0.075)]
    assert "<b>225 ms</b>" in page.read_text()
    assert "rank 0 waited 75 ms for rank 2" in page.read_text()
