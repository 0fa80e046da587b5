"""One report per study, as HTML, Markdown and JSON."""

import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import asdict

import polars as pl

from driftbench_assets.report import study_sections as study
from driftbench_assets.report.chapter import Chapter
from driftbench_assets.report.document import Block, Caution, Document, Paragraph, Picture, Section
from driftbench_assets.report.findings import cautions, closing, findings
from driftbench_assets.report.methods import methods
from driftbench_assets.report.rendering import as_html, as_markdown
from driftbench_assets.report.selection import Row, Tables, facts


def build_report(
    tables: Tables, chapters: Sequence[Chapter], figures: Mapping[str, bytes]
) -> dict[str, bytes]:
    """The three files by name. `figures` are files by name, which the Markdown expects in `figures/`."""
    document = _document(tables, chapters, figures)
    results = ["gates", "deviations", *(name for chapter in chapters for name in chapter.result_tables)]
    data = {
        "findings": findings(tables, chapters),
        "facts": dict(sorted(facts(tables).items())),
        "tables": {name: _records(tables[name]) for name in results},
        "document": asdict(document),
    }
    return {
        "report.html": as_html(document, figures).encode(),
        "report.md": as_markdown(document).encode(),
        "report.json": json.dumps(data, ensure_ascii=False, allow_nan=False).encode(),
    }


def _records(frame: pl.DataFrame) -> list[Row]:
    if "analysis" in frame.columns:
        frame = frame.filter(~pl.col("analysis").str.ends_with("_session"))
    floats = [name for name, dtype in frame.schema.items() if dtype == pl.Float64]
    return (
        frame.sort(frame.columns)
        .with_columns(pl.when(pl.col(name).is_finite()).then(name) for name in floats)
        .with_columns(pl.col(pl.Datetime).dt.strftime("%Y-%m-%dT%H:%M:%SZ"))
        .to_dicts()
    )


def _document(tables: Tables, chapters: Sequence[Chapter], figures: Mapping[str, bytes]) -> Document:
    captions = {f"{name}.png": text for chapter in chapters for name, text in chapter.captions.items()}
    contents: dict[str, Iterable[Block]] = {
        "The answer": _answer(tables, chapters),
        "Gates": study.gates(tables, [gate for chapter in chapters for gate in chapter.main_gates]),
        "Figures": (Picture(file, text) for file, text in captions.items() if file in figures),
        **{title: blocks for chapter in chapters for title, blocks in chapter.results.items()},
        "Refusals and cut-offs": (block for chapter in chapters for block in chapter.statuses),
        "Cost": study.cost(tables),
        "Deviations": study.deviations(tables),
        **{title: blocks for chapter in chapters for title, blocks in chapter.examples.items()},
        "Methods": methods(tables, [sentences for chapter in chapters for sentences in chapter.methods]),
    }
    sections = [Section(title, body) for title, blocks in contents.items() if (body := list(blocks))]
    known = facts(tables)
    locked = known.get("locked_at")
    subtitle = (
        f"The plan was locked at {locked}." if locked else "There is no lock: every result is exploratory."
    )
    return Document(f"DriftBench report: {known.get('name', 'study')}", subtitle, sections)


def _answer(tables: Tables, chapters: Sequence[Chapter]) -> Iterator[Block]:
    yield from map(Caution, cautions(tables))
    yield from (finding for chapter in chapters for finding in chapter.findings)
    yield Paragraph(
        " ".join([closing(tables, chapters), *(term for each in chapters for term in each.terms)])
    )
