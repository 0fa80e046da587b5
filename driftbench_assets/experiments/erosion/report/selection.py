"""Which of the erosion experiment's rows the report leads with."""

import polars as pl

from driftbench_assets.report.selection import Tables, facts

MULTIVERSE_TERMS = {"multiverse_level": "Last turn", "multiverse_turn_arm": "Change over a chat"}


def primary_embedder(tables: Tables) -> str:
    return facts(tables).get("primary_embedder", "")


def on_primary(tables: Tables, name: str) -> pl.DataFrame:
    return tables[name].filter(embedder=primary_embedder(tables))


def embedders(tables: Tables, frame: pl.DataFrame) -> list[str]:
    primary = primary_embedder(tables)
    return sorted(frame["embedder"].unique(), key=lambda name: (name != primary, name))


def headline_verdicts(verdicts: pl.DataFrame) -> pl.DataFrame:
    """The planned questions, and each arm's decay where control's is untested or there is no control."""
    question = pl.col("question")
    planned = ~question.str.contains(":") & (pl.col("scope") != "observational")
    tested = (question == "decay") & (pl.col("verdict") != "not_applicable")
    stands_in = question.str.starts_with("decay:") & ~tested.any().over("model", "temperature", "embedder")
    return verdicts.filter(planned | stands_in)


def multiverse_fits(results: pl.DataFrame) -> pl.DataFrame:
    """The multiverse's estimates, with a failed fit's fallback in its place."""
    named = results.with_columns(pl.col("analysis").str.strip_suffix("_clustered_ols"))
    return named.filter(pl.col("analysis").is_in(list(MULTIVERSE_TERMS)), status="ok")
