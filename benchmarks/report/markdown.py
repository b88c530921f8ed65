"""Writes figures and tables, and puts them between a page's markers."""

import re
from collections.abc import Mapping, Sequence

_PLACE = re.compile(r"(<!-- report: (\S+) -->\n)(?:(?!<!-- report: ).)*?(<!-- end -->)", re.DOTALL)


def time(value: float | None) -> str:
    if value is None:
        return ""
    return f"{value:.0f}" if value >= 99.95 else f"{value:.3f}" if value < 1 else f"{value:#.3g}"


def ratio(value: float) -> str:
    return f"{value:.0f}" if value >= 9.95 else f"{value:.1f}"


def table(head: Sequence[str], rows: Sequence[Sequence[str]], labels: int = 1) -> str:
    """The columns after the `labels` are aligned right. Without rows, there is no table."""
    rule = ["---"] * labels + ["---:"] * (len(head) - labels)
    lines = (f"| {' | '.join(cells)} |".replace("  ", " ") for cells in [head, rule, *rows])
    return "\n".join(lines) if rows else ""


def places(page: str) -> list[str]:
    return [match[2] for match in _PLACE.finditer(page)]


def fill(page: str, texts: Mapping[str, str]) -> str:
    """A place with no text keeps what it has."""

    def filled(match: re.Match[str]) -> str:
        text = texts.get(match[2])
        # Without the blank lines, a marker would be read as a row of the table.
        return f"{match[1]}\n{text}\n\n{match[3]}" if text else match[0]

    return _PLACE.sub(filled, page)
