"""The report's methods: what was run, on what, and how it was judged."""

from collections.abc import Iterable, Iterator

import polars as pl

from driftbench_assets.report import wording as w
from driftbench_assets.report.document import Block, Paragraph, grid
from driftbench_assets.report.selection import Tables, cohorts, facts

_LISTS = {"model.": "Model", "embedder.": "Embedder", "version.": "Package", "hash.": "Input"}
_VALUES = {"model.": "Provider and id", "embedder.": "Id", "version.": "Version", "hash.": "SHA-256"}


def methods(tables: Tables, paragraphs: Iterable[Iterable[str]]) -> Iterator[Block]:
    for sentences in (*paragraphs, _provenance(tables)):
        if text := " ".join(sentences):
            yield Paragraph(text)
    for prefix, name in _LISTS.items():
        rows = [{"name": key, "value": value} for key, value in sorted(facts(tables, prefix).items())]
        yield from grid(f"{name}s", rows, {name: "name", _VALUES[prefix]: "value"})


def span(values: pl.Series) -> str:
    least, most = values.sort().gather([0, -1])
    return f"{least:,}" if least == most else f"{least:,} to {most:,}"


def models_in(tables: Tables, frame: pl.DataFrame) -> str:
    ids = facts(tables, "model.")
    return w.listed(
        (f"{c.model} ({ids.get(c.model, 'id unknown')}; {c.setting})" for c in cohorts(frame)), 12
    )


def _provenance(tables: Tables) -> Iterator[str]:
    known = facts(tables)
    names = {"alpha": "alpha is", "seed": "the seed is", "analysis_seed": "the analysis seed is"}
    if settings := [f"{words} {known[name]}" for name, words in names.items() if name in known]:
        yield f"Throughout, {w.listed(settings)}."
    if "locked_at" in known:
        yield (
            f"The plan was locked at {known['locked_at']}, with the hash {known.get('lock_hash')}. A result "
            "is confirmatory only if it was planned before its first call, and amended if the plan changed "
            "after its data existed."
        )
