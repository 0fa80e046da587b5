"""The one model of a report that its HTML, Markdown and JSON are rendered from. All of it is plain text."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from driftbench_assets.report.selection import Row
from driftbench_assets.report.wording import ABSENT, shortened

MOST_ROWS = 120
_LONGEST_CELL = 700


@dataclass(frozen=True)
class Paragraph:
    text: str
    kind: str = field(default="paragraph", init=False)


@dataclass(frozen=True)
class Caution:
    text: str
    kind: str = field(default="caution", init=False)


@dataclass(frozen=True)
class Heading:
    text: str
    kind: str = field(default="heading", init=False)


@dataclass(frozen=True)
class Finding:
    heading: str
    lines: list[str]
    kind: str = field(default="finding", init=False)


@dataclass(frozen=True)
class Picture:
    file: str
    caption: str
    panels: tuple[str, ...] = ()
    """The panels to show, where not all of the figure is wanted."""
    kind: str = field(default="picture", init=False)


@dataclass(frozen=True)
class Grid:
    caption: str
    columns: list[str]
    rows: list[list[str]]
    folded: bool = False
    kind: str = field(default="table", init=False)


@dataclass(frozen=True)
class Quotes:
    caption: str
    items: list[tuple[str, str]]
    """Who or what is quoted, and the text."""
    side_by_side: bool = False
    folded: bool = True
    kind: str = field(default="quotes", init=False)


Block = Paragraph | Caution | Heading | Finding | Picture | Grid | Quotes
Columns = Mapping[str, str | Callable[[Row], str]]
"""By heading: the name of a text column, or how to write the cell."""


@dataclass(frozen=True)
class Section:
    title: str
    blocks: list[Block]


@dataclass(frozen=True)
class Document:
    title: str
    subtitle: str
    sections: list[Section]


def grid(caption: str, rows: Sequence[Row], columns: Columns, *, folded: bool = False) -> Iterator[Grid]:
    """A table, if there are rows. Empty columns are dropped, and long tables are cut and folded."""
    if not rows:
        return
    if len(rows) > MOST_ROWS:
        caption += f" (the first {MOST_ROWS} of {len(rows):,} rows; the warehouse has them all)"
    cells = {
        name: [_cell(row[source] if isinstance(source, str) else source(row)) for row in rows[:MOST_ROWS]]
        for name, source in columns.items()
    }
    kept = {name: column for name, column in cells.items() if set(column) != {ABSENT}}
    lines = [list(line) for line in zip(*kept.values(), strict=True)]
    yield Grid(caption, list(kept), lines, folded or len(rows) > 25)


def _cell(text: str | None) -> str:
    return shortened(text, _LONGEST_CELL) if text else ABSENT


def headed(heading: str, blocks: Iterable[Block]) -> list[Block]:
    """The blocks under a heading, or nothing if there are none."""
    body = list(blocks)
    return [Heading(heading), *body] if body else []
