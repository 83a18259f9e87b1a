"""Text, numbers and bars, as every part of the page writes them."""

import html
from collections.abc import Mapping, Sequence

ACTIVITIES = {
    "waiting": "waiting for late ranks",
    "communicating": "communicating",
    "computing": "computing",
}
MOST_CHARACTERS = 400


def text(string: str) -> str:
    """For an element or a quoted attribute. Every string of the program's must pass through it."""
    if len(string) > MOST_CHARACTERS:
        string = f"{string[: MOST_CHARACTERS // 2]} … {string[-MOST_CHARACTERS // 2 :]}"
    if not string.isprintable():
        # Lone surrogates cannot be encoded, and control characters can reorder what follows.
        string = "".join(c if c.isprintable() or c in "\t\n" else ascii(c)[1:-1] for c in string)
    return html.escape(string)


def duration(seconds: float) -> str:
    if seconds >= 999.5:
        return f"{seconds:,.0f} s"
    for unit, scale in ("s", 1), ("ms", 1e3), ("µs", 1e6):
        if seconds * scale >= 0.9995:
            return f"{seconds * scale:.3g} {unit}"
    return "under 1 µs" if seconds > 0 else "0 s"


def share(part: float, whole: float) -> float:
    """In per cent."""
    return min(100 * part / whole, 100) if whole > 0 else 0


def percent(part: float, whole: float) -> str:
    value = share(part, whole)
    if 0 < value < 0.1:
        return "under 0.1%"
    return f"{value:.1f}%" if 0 < value < 9.95 or 99 < value < 99.95 else f"{value:.0f}%"


def bar(parts: Mapping[str, float], whole: float) -> str:
    """Parts side by side, each in the colour of the CSS class that is its key."""
    pieces = "".join(
        f'<i class="{name}" style="width:{share(part, whole):.2f}%"></i>'
        for name, part in parts.items()
        if part > 0
    )
    return f'<div class="bar">{pieces}</div>'


def table(name: str, headings: Sequence[str], rows: Sequence[str], shown: int) -> str:
    """The rows after the first `shown` are folded away."""
    head = "".join(f"<th>{heading}</th>" for heading in headings)
    start = f'<table class="{name}"><thead><tr>{head}</tr></thead>'
    first, rest = rows[:shown], rows[shown:]
    result = f"{start}{''.join(first)}</table>"
    if rest:
        result += f"<details><summary>{len(rest):,} more</summary>"
        result += f"{start}{''.join(rest)}</table></details>"
    return result


def note(words: str) -> str:
    return f'<p class="note">{words}</p>'
