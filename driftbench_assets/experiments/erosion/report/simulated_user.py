"""The simulated user in the findings, the report's tables and the methods."""

from collections.abc import Iterator, Sequence

import polars as pl

from driftbench_assets.experiments.erosion.sources.probes import FLOOR
from driftbench_assets.experiments.erosion.sources.user_checks import length_warning
from driftbench_assets.report import wording as w
from driftbench_assets.report.document import Block, Columns, Finding, Paragraph, grid
from driftbench_assets.report.selection import Cohort, Tables, cohorts, facts, in_order, rows_by

_ENDINGS = {
    "user_ended": "ended by the user",
    "turn_limit": "stopped at the limit of turns",
    "user_failed": "cut short for want of a usable message",
}
_LAST_TURN = "With a simulated user, “over a chat” and “the last turn” mean each chat's own."
_HEURISTIC = (
    "Leaving the role is found by a heuristic: a list of English phrases of an assistant, or about "
    "instructions and simulation. It misses some cases and flags some fair ones. Those messages were sent. "
    "The table erosion_user_messages has them all."
)


def _totals(chats: pl.DataFrame, *by: str) -> pl.DataFrame:
    return chats.group_by("model", *by).agg(
        pl.col("answers", "unusable", "messages", "out_of_role", "repeated", "loops").sum(),
        *((pl.col("ending") == ending).sum().alias(ending) for ending in _ENDINGS),
        chats=pl.len(),
        goals=pl.col("goal").n_unique(),
        turns=pl.mean("turns"),
        shortest=pl.min("turns"),
        longest=pl.max("turns"),
    )


def findings(tables: Tables) -> Iterator[Finding]:
    every = tables["erosion_user_chats"]
    for cohort in cohorts(every):
        chats = cohort.rows(every)
        (total,) = _totals(chats).to_dicts()
        endings = w.listed(f"{total[name]:,} {words}" for name, words in _ENDINGS.items() if total[name])
        lengths = (f"{row['turns']:.1f} in {row['arm']}" for row in rows_by(_totals(chats, "arm"), "arm"))
        conduct = (
            f"{total['out_of_role']:,} of its {w.count(total['messages'], 'message')} seem to leave its role "
            f"(a heuristic), and it loops in {w.count(total['loops'], 'chat')}."
        )
        if total["unusable"]:
            conduct += f" {w.count(total['unusable'], 'answer')} could not be sent."
        if greeted := len(chats.filter(pl.col("messages") < pl.col("turns"))):
            conduct += f" A greeting stood in for the first message of {w.count(greeted, 'chat')}."
        yield Finding(
            f"The simulated user ({facts(tables)['erosion.user']}) with {cohort.label}, "
            f"on {w.count(total['goals'], 'goal')}",
            [
                f"Of {w.count(total['chats'], 'chat')}: {endings}. Mean turns: {w.listed(lengths)}.",
                conduct,
                *_depths_reached(tables, cohort, total["chats"]),
            ],
        )


def chats_by_depth(tables: Tables, cohort: Cohort) -> dict[tuple[str, int], int]:
    """By arm and depth, the chats that were probed there."""
    probed = cohort.rows(tables["erosion_probes"]).group_by("arm", "depth").agg(pl.col("session").n_unique())
    return {(arm, depth): chats for arm, depth, chats in probed.rows()}


def _depths_reached(tables: Tables, cohort: Cohort, chats: int) -> Iterator[str]:
    if reached := chats_by_depth(tables, cohort):
        arms = in_order(arm for arm, _ in reached if arm != FLOOR)
        counts = (
            f"{sum(reached.get((arm, int(depth)), 0) for arm in arms):,} reached depth {depth}"
            for depth in facts(tables)["erosion.depths"].split(", ")[1:]
        )
        yield f"Probes are asked only as deep as a chat goes. Of {chats:,}, {w.listed(counts, 12)}."


def length_caution(tables: Tables, cohort: Cohort, arms: Sequence[str]) -> Iterator[str]:
    """For a choice among these arms: one that drives its users away is cheap."""
    if len(cohort.rows(tables["erosion_user_chats"])):
        turns, alpha = cohort.rows(tables["erosion_turns"]), float(facts(tables)["alpha"])
        if warning := length_warning({arm: turns.filter(arm=arm) for arm in arms}, alpha):
            yield f"Caution. {warning}"


def caveats(tables: Tables) -> Iterator[str]:
    if len(tables["erosion_user_chats"]):
        yield _LAST_TURN


def conduct(tables: Tables) -> Iterator[Block]:
    every = tables["erosion_user_chats"]
    rows = [
        row | {"cohort": cohort.label}
        for cohort in cohorts(every)
        for row in rows_by(_totals(cohort.rows(every), "arm"), "arm")
    ]
    columns: Columns = {
        "Model": "cohort",
        "Arm": "arm",
        "Turns": lambda row: f"{row['turns']:.1f} ({row['shortest']} to {row['longest']})",
        "Ended by the user": lambda row: f"{row['user_ended']:,} of {row['chats']:,}",
        "At the limit": lambda row: w.whole(row["turn_limit"]),
        "User failed": lambda row: w.whole(row["user_failed"]),
        "Unusable answers": lambda row: f"{row['unusable']:,} of {row['answers']:,}",
        "Out of role": lambda row: f"{row['out_of_role']:,} of {row['messages']:,}",
        "Repeated": lambda row: w.whole(row["repeated"]),
        "Chats that loop": lambda row: w.whole(row["loops"]),
    }
    yield from grid("How the chats ended, and how the user behaved", rows, columns)
    if rows:
        yield Paragraph(_HEURISTIC)


def methods(tables: Tables) -> Iterator[str]:
    known = facts(tables)
    if len(tables["erosion_user_chats"]):
        name = known["erosion.user"]
        yield (
            f"The user was played by {name} ({known.get(f'model.{name}', 'id unknown')}), which saw only its "
            "goal and the visible chat, and could end it. Sessions with one number had one goal and one "
            "first message, and were paired between arms. A change was taken over each chat's own length, "
            "and had to show in one line through all replies as well. A last turn is each chat's own."
        )
