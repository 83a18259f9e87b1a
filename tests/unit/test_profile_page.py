"""The profile's page, as a real browser shows it."""

import io
import subprocess
import sys

import pytest
from browser import PROGRAM, Browser
from matplotlib.image import imread
from synthetic_profile import place, synthetic_profile

from hccl_mpi.profile.markup import duration, percent
from hccl_mpi.profile.page import render

OVERFLOW = "document.documentElement.scrollWidth - document.documentElement.clientWidth"


@pytest.fixture(scope="module")
def browser(tmp_path_factory):
    if not PROGRAM:
        pytest.skip("neither Chromium nor Chrome is on PATH")
    browser = Browser(tmp_path_factory.mktemp("browser"))
    yield browser
    browser.close()


@pytest.fixture
def show(browser, tmp_path):
    """Opens a profile's page, and checks what must hold of every page."""

    def show(profile, **window):
        path = tmp_path / "job.html"
        path.write_text(render(profile), "ascii")
        browser.open(path, **window)
        assert browser.evaluate(OVERFLOW) == 0
        assert browser.requests() == [path.as_uri()]
        assert browser.console() == []
        return path

    return show


def tip_at(browser, selector):
    browser.point_at(selector)
    assert browser.evaluate(OVERFLOW) == 0
    (content,) = browser.each("[data-tip]:hover", "getComputedStyle(e, '::after').content")
    return content.strip('"').split("\\a ")


def colour_at(browser, selector, across, down):
    box = browser.scroll_to(selector)
    pixels = imread(io.BytesIO(browser.screenshot()))
    x, y = box["x"] + across * box["width"], box["y"] + down * box["height"]
    return "#" + bytes(round(255 * value) for value in pixels[int(y), int(x), :3]).hex()


def theme_colour(browser, name):
    return browser.evaluate(f"getComputedStyle(document.body).getPropertyValue('--{name}')")


def test_the_figures_are_shown(browser, show):
    show(synthetic_profile(4, late_rank=2))
    exchange = (
        "Sendrecv at halo.py:12 in exchange comm.Sendrecv(a, right, recvbuf=b)"
        " called from app.py:30 in main exchange(grid)"
    )
    total = "Allreduce at app.py:34 in main comm.Allreduce(local, residual, op=MPI.SUM)"
    assert browser.texts(".verdict") == [
        "Waiting for late ranks takes 22% of the time. Rank 2 causes 100% of it."
    ]
    assert browser.texts("#late td") == [
        "Rank 2 on node0",
        "36 s 100% of all waiting ranks 0-1, 3 waited",
        exchange,
        total,
    ]
    assert browser.texts("#sites tbody tr") == [
        f"{total} 44 s 28% of the job 36 s 4,000 4 MiB 4 hccl_mpi",
        f"{exchange} 6.4 s 4.0% of the job 0 s 4,000 4 MiB 4 MPI",
        "Bcast at libfoo.so+0x1a2b 533 ms 0.3% of the job 0 s 4,000 4 MiB 4 MPI",
    ]
    assert browser.texts(".row") == ["0", "1", "2 36 s", "3"]
    assert browser.texts(".ticks span") == [f"{seconds} s" for seconds in range(0, 41, 5)]
    assert browser.texts("#waits .cells i") == ["12 s"] * 3
    assert browser.texts("#calls td")[::2] == ["120", "3", "8,000"]


def test_pointing_gives_the_values(browser, show):
    show(synthetic_profile(4, late_rank=2))
    assert tip_at(browser, ".row") == [
        "rank 0 on node0",
        "waiting for late ranks: 12 s (30%)",
        "communicating: 4 s (10%)",
        "computing: 24 s (60%)",
    ]
    assert tip_at(browser, "#waits [style$='4/3']") == ["rank 3 waited 12 s for rank 2"]
    assert tip_at(browser, "#bytes [style$='2/3']") == ["rank 1 sent 16 MiB to rank 2"]


@pytest.mark.parametrize("scheme", ["light", "dark"])
def test_one_late_rank_of_1000_is_visible(browser, show, scheme):
    show(synthetic_profile(1000, late_rank=617), scheme=scheme)
    assert browser.texts(".verdict b") == ["Rank 617"]
    assert browser.texts(".row.late") == ["617 11,988 s"]
    assert browser.scroll_to(".row.late")["height"] >= 12
    assert browser.scroll_to(".time-chart")["height"] < 700

    # Late in the run it computes, while the row before it waits.
    assert colour_at(browser, ".late svg", 0.75, 0.7) == theme_colour(browser, "computing")
    before = ".row:has(+ .late) svg"
    assert colour_at(browser, before, 0.75, 0.7) == theme_colour(browser, "waiting")

    assert browser.texts("#waits .mark") == ["▲ 617"]
    column, beside = (colour_at(browser, "#waits .cells", x, 0.5) for x in (0.611, 0.58))
    assert column == colour_at(browser, "#waits .scale .shade5", 0.5, 0.5) != beside
    assert tip_at(browser, "#waits .cells i") == [
        "rank 0 waited 12 s for rank 617",
        "192 s in all between ranks 0-15 and ranks 608-623",
    ]


def test_one_large_pair_is_not_lost_in_its_cell(browser, show):
    profile = synthetic_profile(1000, bins=2)
    profile["waits_for"] = [[a, b, 1.0] for a in range(32) for b in range(32)] + [[999, 998, 9.0]]
    show(profile)
    assert tip_at(browser, "#waits .cells .shade5") == [
        "rank 999 waited 9 s for rank 998",
        "9 s in all between ranks 992-999 and ranks 992-999",
    ]
    assert len(browser.texts("#waits .cells .shade1")) == 4


def test_a_dense_job_of_1000_ranks_makes_a_small_file(browser, show):
    profile = synthetic_profile(1000, late_rank=0, dense=True, sites=2000)
    profile["waits_for"] = profile["bytes"]
    assert show(profile).stat().st_size < 3e6
    assert browser.texts("#sites summary") == ["1,990 more"]
    assert browser.evaluate("document.documentElement.scrollHeight") < 3500


@pytest.mark.parametrize(("ranks", "rows"), [(2, 2), (64, 64), (65, 17), (16384, 33)])
def test_every_rank_is_in_one_row_of_a_narrow_window(browser, show, ranks, rows):
    show(synthetic_profile(ranks, late_rank=ranks - 1, bins=4), width=800)
    spans = [label.split("-") for label in browser.texts(".row > :first-child")]
    assert [r for span in spans for r in range(int(span[0]), int(span[-1]) + 1)] == [*range(ranks)]
    assert len(spans) == rows
    assert browser.texts(".row.late > :first-child") == [str(ranks - 1)]


@pytest.mark.parametrize(
    ("string", "shown"),
    [
        ("""</title></style></script><!-- <img src=x> "'><b x="&amp;{style}""", None),
        ("größe_网格.py", None),
        ("caf\udce9\0\u202e.py", r"caf\udce9\x00\u202e.py"),
        ("x" * 5000, f"{'x' * 200} … {'x' * 200}"),
    ],
    ids=["markup", "not ASCII", "not printable", "long"],
)
def test_text_stays_text(browser, show, string, shown):
    profile = synthetic_profile(2, late_rank=1, sites=2)
    profile["sites"][0]["called_from"] = place("app.py:1", "main", "main()")
    show(profile)
    elements = browser.each("*", "e.tagName")

    fields = dict.fromkeys(["where", "path", "function", "source"], string)
    for site in profile["sites"]:
        site.update(fields, call=string, runs_in=string, called_from=fields)
    for figures in profile["by_rank"]:
        figures["host"] = string
    profile["command"], profile["calls"]["handed_to_mpi"] = string, {string: 1}
    show(profile)
    shown = shown or string
    assert browser.each("*", "e.tagName") == elements
    assert browser.evaluate("document.title") == f"Profile of {shown}"
    assert set(browser.texts("h1, code, [title], #sites td:last-child")) == {shown}
    assert set(browser.each("[title]", "e.title")) == {shown}
    assert shown[-200:] in browser.each(".row", "e.dataset.tip")[0]
    assert f"Handed to MPI: {shown}"[-200:] in browser.texts("#calls")[0]


def test_the_policy_refuses_to_load_anything(browser, show, tmp_path):
    show(synthetic_profile(2))
    (tmp_path / "dot.svg").write_text('<svg xmlns="http://www.w3.org/2000/svg"/>')
    outcome = browser.evaluate("""new Promise(resolve => {
        document.onsecuritypolicyviolation = event => resolve(event.originalPolicy);
        Object.assign(new Image(), {onload: () => resolve("loaded"), src: "dot.svg"});
    })""")
    assert outcome.startswith("default-src 'none'; style-src 'unsafe-inline';")
    assert browser.console()


def test_a_job_that_did_nothing(browser, show):
    profile = synthetic_profile(1, sites=0)
    profile["wall_seconds"] = profile["seconds"]["computing"] = 0.0
    profile["seconds"]["communicating"] = 0.0
    profile["by_rank"][0].update(profile["seconds"])
    profile["timeline"] = {"bin_seconds": 0.0, "waiting": [[]], "communicating": [[]]}
    show(profile)
    assert browser.texts(".verdict, section > .note:last-child") == [
        "No rank waited for another.",
        "No rank was late.",
        "The program made no calls that communicate.",
        "No rank waited for another.",
        "No bytes passed between ranks.",
    ]


def test_a_late_rank_that_gave_no_figures(browser, show):
    profile = synthetic_profile(1000, late_rank=70, missing=[70, 500], bins=2)
    profile["late"][0].update({"from": None, "to": None})
    show(profile)
    assert browser.texts(".warning") == [
        "The job ended with an error. No figures came from ranks 70, 500."
    ]
    assert browser.texts(".verdict b") == ["Rank 70"]
    assert browser.texts("#late td")[2:] == ["the start of the program", "the end of the program"]
    assert browser.texts(".row:has(.missing)") == ["70 no figures", "500 no figures"]


def test_ranks_that_are_equally_late_are_not_singled_out(browser, show):
    profile = synthetic_profile(128, late_rank=0, bins=2)
    for figures in profile["by_rank"]:
        figures["kept_others_waiting"] = profile["seconds"]["waiting"] / 128
    show(profile)
    assert browser.texts(".verdict")[0].endswith("No single rank causes more than a tenth of it.")
    assert browser.texts(".row.late") == []


def test_rounding_keeps_numbers_plain():
    seconds = [0, 1e-9, 0.0009996, 0.9996, 999.6]
    assert [*map(duration, seconds)] == ["0 s", "under 1 µs", "1 ms", "1 s", "1,000 s"]
    parts = [0, 0.01, 9.96, 99.6]
    assert [percent(part, 100) for part in parts] == ["0%", "under 0.1%", "10%", "99.6%"]


def test_the_page_needs_neither_numpy_nor_mpi():
    script = "import sys, hccl_mpi.profile.page; print({'numpy', 'mpi4py'} & {*sys.modules})"
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "set()\n"
