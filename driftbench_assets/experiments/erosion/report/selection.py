"""Which of the margin's rows the report leads with, and what it calls an arm and a rule."""

import polars as pl

from driftbench_assets.experiments.erosion.settings import REMINDER_ARM
from driftbench_assets.report.selection import Tables, facts
from driftbench_assets.report.wording import quoted, shortened

MULTIVERSE_TERMS = {"multiverse_level": "Last turn", "multiverse_turn_arm": "Change over a chat"}


def primary_embedder(tables: Tables) -> str:
    return facts(tables).get("primary_embedder", "")


def requirements(tables: Tables) -> dict[str, str]:
    """By rule: its `says`, or else its condition in words."""
    return facts(tables, "rule.") | facts(tables, "rule_says.")


def short_requirement(tables: Tables, rule: str) -> str:
    """On one line. Empty for a score that is no rule."""
    return shortened(" ".join(requirements(tables).get(rule, "").split()), 300)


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


_BUILT_IN = {
    "control": "told the context once",
    "treatment": "reminded on every turn",
    "system": "the context as its system prompt",
}
_SET_UPS = {
    "control": "the instructions given once",
    "treatment": "a reminder on every turn",
    "system": "the instructions as a system prompt",
    "no_context": "no instructions",
    "amnesiac_control": "no memory of earlier turns",
}


def described(tables: Tables, arm: str) -> str:
    """Its name, with what it sends."""
    reminder = REMINDER_ARM.fullmatch(arm)
    about = f"reminded every {reminder[1]} turns" if reminder else _BUILT_IN.get(arm)
    about = facts(tables, "arm.").get(arm, about)
    return f"{arm} ({about})" if about else arm


def reminds(tables: Tables, arm: str) -> bool:
    return arm == "treatment" or bool(REMINDER_ARM.fullmatch(arm)) or arm in facts(tables, "reminder_every.")


def set_up(tables: Tables, arm: str) -> str:
    """For a reader who has never heard of arms: what it sends, and then its name."""
    reminder = REMINDER_ARM.fullmatch(arm)
    about = f"a reminder every {reminder[1]} turns" if reminder else _SET_UPS.get(arm)
    if own := facts(tables, "arm.").get(arm):
        return f"the set-up {quoted(arm)} ({own})"
    return f"{about} ({quoted(arm)})" if about else f"the set-up {quoted(arm)}"
