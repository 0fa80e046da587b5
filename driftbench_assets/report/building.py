"""One report per study, as HTML, Markdown and JSON."""

import json
from collections.abc import Iterator, Mapping
from dataclasses import asdict

import polars as pl

from driftbench_assets.experiments.erosion.report import robustness, rule_sections
from driftbench_assets.experiments.erosion.report import sections as erosion_sections
from driftbench_assets.experiments.schema.report import sections as schema_sections
from driftbench_assets.report import study_sections as study
from driftbench_assets.report.document import Block, Caution, Document, Paragraph, Picture, Section
from driftbench_assets.report.findings import answers, cautions, closing, findings
from driftbench_assets.report.methods import methods
from driftbench_assets.report.rendering import as_html, as_markdown
from driftbench_assets.report.selection import Row, Tables, facts

_CAPTIONS = {
    "trajectory": "Margin by turn. The higher it is, the closer the replies are to the institution's "
    "documents, relative to the generic ones.",
    "last_turn": "Each session's margin at the last turn, on the primary embedder.",
    "small_multiples": "The main effects under every embedder. Only the primary one can be confirmatory.",
    "specification_curve": "The mixed model under each choice of specification. Its intervals are too narrow "
    "when turns are correlated, so no verdict rests on them.",
    "umap": "Documents and replies on a UMAP. It shows neighbourhoods; its distances and axes mean nothing.",
    "compliance": "House-rule compliance by turn.",
    "reminders": "What each way of repeating the context keeps of the margin, against the tokens it takes.",
    "js_by_arity": "How far each variant's answers are from the baseline's, beside the noise floor.",
    "sensitivity": "How much each field's answers depend on the wording, against how many it allows.",
}
# Their size depends on the design, and not on the number of replies.
_RESULT_TABLES = (
    "gates",
    "deviations",
    "erosion_verdicts",
    "erosion_results",
    "erosion_compliance",
    "erosion_reminders",
    "schema_verdicts",
    "schema_results",
    "schema_sensitivity",
    "schema_label_agreement",
)


def build_report(tables: Tables, figures: Mapping[str, bytes]) -> dict[str, bytes]:
    """The three files by name. `figures` are files by name, which the Markdown expects in `figures/`."""
    document = _document(tables, figures)
    data = {
        "findings": findings(tables),
        "facts": dict(sorted(facts(tables).items())),
        "tables": {name: _records(tables[name]) for name in _RESULT_TABLES},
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


def _document(tables: Tables, figures: Mapping[str, bytes]) -> Document:
    contents: dict[str, Iterator[Block]] = {
        "The answer": _answer(tables),
        "Gates": study.gates(tables),
        "Figures": (Picture(f"{n}.png", text) for n, text in _CAPTIONS.items() if f"{n}.png" in figures),
        "Erosion": erosion_sections.results(tables),
        "House rules": rule_sections.house_rules(tables),
        "Reminders": rule_sections.reminders(tables),
        "Schema wording": schema_sections.results(tables),
        "Robustness": robustness.robustness(tables),
        "Refusals and cut-offs": study.statuses(tables),
        "Cost": study.cost(tables),
        "Deviations": study.deviations(tables),
        "Example transcripts": erosion_sections.transcripts(tables),
        "Example outputs": schema_sections.examples(tables),
        "Methods": methods(tables),
    }
    sections = [Section(title, body) for title, blocks in contents.items() if (body := list(blocks))]
    known = facts(tables)
    locked = known.get("locked_at")
    subtitle = (
        f"The plan was locked at {locked}." if locked else "There is no lock: every result is exploratory."
    )
    return Document(f"DriftBench report: {known.get('name', 'study')}", subtitle, sections)


def _answer(tables: Tables) -> Iterator[Block]:
    yield from map(Caution, cautions(tables))
    yield from answers(tables)
    yield Paragraph(
        " ".join([closing(tables), *erosion_sections.terms(tables), *schema_sections.terms(tables)])
    )
