"""The report's methods: what was run, on what, and how it was judged."""

from collections.abc import Iterator

import polars as pl

from driftbench_assets.report import wording as w
from driftbench_assets.report.document import Block, Paragraph, grid
from driftbench_assets.report.selection import Tables, cohorts, facts, in_order

_LISTS = {"model.": "Model", "embedder.": "Embedder", "version.": "Package", "hash.": "Input"}
_VALUES = {"model.": "Provider and id", "embedder.": "Id", "version.": "Version", "hash.": "SHA-256"}


def methods(tables: Tables) -> Iterator[Block]:
    for sentences in (_erosion(tables), _recorded(tables), _schema(tables), _provenance(tables)):
        if text := " ".join(sentences):
            yield Paragraph(text)
    for prefix, name in _LISTS.items():
        rows = [{"name": key, "value": value} for key, value in sorted(facts(tables, prefix).items())]
        yield from grid(f"{name}s", rows, {name: "name", _VALUES[prefix]: "value"})


def _span(values: pl.Series) -> str:
    least, most = values.sort().gather([0, -1])
    return f"{least:,}" if least == most else f"{least:,} to {most:,}"


def _models(tables: Tables, frame: pl.DataFrame) -> str:
    ids = facts(tables, "model.")
    return w.listed(
        (f"{c.model} ({ids.get(c.model, 'id unknown')}; {c.setting})" for c in cohorts(frame)), 12
    )


def _erosion(tables: Tables) -> Iterator[str]:
    known, documents = facts(tables), tables["corpus_documents"]
    scripted = tables["erosion_turns"].drop_nulls("temperature")
    if len(scripted):
        sessions = scripted.group_by("model", "temperature", "arm").agg(pl.col("session").n_unique())
        yield (
            f"Erosion follows the design of DriftBench-SE. We ran {_models(tables, scripted)} in the arms "
            f"{w.listed(in_order(sessions['arm']), 12)}, with {_span(sessions['session'])} sessions an arm "
            f"of {known.get('erosion.turns')} turns in {known.get('erosion.order')} order, and replies of up "
            f"to {known.get('erosion.max_tokens')} tokens."
        )
    if len(documents):
        sides = [_corpus(documents.filter(corpus=name), name) for name in ("institutional", "generic")]
        primary = known.get("primary_embedder", "")
        yield (
            f"A reply's margin is its cosine with the centroid of {sides[0]}, minus that with the centroid "
            f"of {sides[1]}. The primary embedder is {primary} "
            f"({known.get(f'embedder.{primary}', 'id unknown')})."
        )
    if len(tables["erosion_verdicts"]):
        yield (
            "Each session was reduced to its slope or its last-turn margin, and t tests ran over sessions, "
            "with Holm's adjustment within each family of a cohort. No effect means that two one-sided "
            f"tests put it within ±{tables['erosion_verdicts']['bound'][0]:g} over a whole chat."
        )


def _corpus(documents: pl.DataFrame, name: str) -> str:
    if len(documents) and documents["document"].str.contains(r"#\d+$").any():
        sources = documents["document"].str.replace(r"#\d+$", "").n_unique()
        return f"{len(documents):,} passages, split from {w.count(sources, f'{name} document')}"
    return w.count(len(documents), f"{name} document")


def _recorded(tables: Tables) -> Iterator[str]:
    recorded = tables["erosion_turns"].filter(pl.col("temperature").is_null())
    for cohort in cohorts(recorded):
        lengths = cohort.rows(recorded)["session"].unique_counts()
        yield (
            f"The recorded set {cohort.model} has {w.count(len(lengths), 'chat')} of {_span(lengths)} turns, "
            f"{lengths.sum():,} in all."
        )
    if len(recorded):
        yield (
            "No model was called for them. Their analysis is observational, as users chose the topics and "
            "when to stop. The trend is taken within each chat, as its slope times its own length."
        )


def _schema(tables: Tables) -> Iterator[str]:
    samples, known = tables["schema_samples"], facts(tables)
    if samples.is_empty():
        return
    yield (
        f"For schema wording, we put {w.count(samples['prompt_id'].n_unique(), 'prompt')} to "
        f"{_models(tables, samples)} under the variants "
        f"{w.listed(in_order(samples['variant'].unique()), 12)}."
    )
    if deliveries := samples["delivery"].drop_nulls().unique().sort().to_list():
        yield f"The schema was delivered by {w.listed(deliveries)}."
    if len(sampled := samples.filter(method="sampled")):
        sizes = sampled.group_by("model", "temperature").agg(pl.max("sample"))["sample"]
        yield (
            f"Samples per prompt and variant: {_span(sizes)}, of up to {known.get('schema.max_tokens')} "
            "tokens. Jensen-Shannon divergence from the baseline was tested by permuting samples within "
            "prompts."
        )
    if "exact" in samples["method"]:
        yield "Exact runs read token probabilities, and test whether the mean divergence exceeds the bound."
    yield (
        "Intervals resample prompts, Holm's adjustment covers a cohort's fields and variants, and the bound "
        f"is {known.get('schema.equivalence')} bits."
    )
    for source in tables["schema_labels"].filter(labelling=1)["source"].drop_nulls().unique().sort():
        if source.startswith("rule:"):
            yield f"Accuracy is against rule-labelled answers ({source}), not real outcomes."
        else:
            yield f"Accuracy is against the labels in {source}."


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
