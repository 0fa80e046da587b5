"""The report's tables and examples of the probes."""

from collections.abc import Iterator

from driftbench_assets.experiments.erosion.report.probe_standings import ProbeStanding, probe_standings
from driftbench_assets.experiments.erosion.report.simulated_user import chats_by_depth
from driftbench_assets.experiments.erosion.sources.probes import FLOOR
from driftbench_assets.report import wording as w
from driftbench_assets.report.document import Block, Columns, Paragraph, Quotes, grid, headed
from driftbench_assets.report.selection import Cohort, Tables, cohorts, facts, rank, rows_by

_LONGEST_QUOTE = 600
_ABOUT = (
    "A probe is a question asked on a branch of a chat after so many turns (its depth); the branch is then "
    "dropped. The floor is the same question with no context. Retention is the share of the context's "
    "effect, above that floor, that is left. These verdicts hold on these probes."
)


def probes(tables: Tables) -> Iterator[Block]:
    if not (found := probe_standings(tables, every_embedder=True)):
        return
    yield Paragraph(_ABOUT)
    conditions = facts(tables, "probe_condition.")
    asked = [{"name": n, "ask": ask, "own": conditions.get(n)} for n, ask in facts(tables, "probe.").items()]
    yield from grid("The probes", asked, {"Probe": "name", "Question": "ask", "Its own condition": "own"})
    for cohort in dict.fromkeys(each.cohort for each in found):
        own = [each for each in found if each.cohort == cohort]
        yield from headed(cohort.label, [*_depths(tables, own), *_verdicts(own), *_examples(tables, cohort)])


def _depths(tables: Tables, found: list[ProbeStanding]) -> Iterator[Block]:
    replies = found[0].cohort.rows(tables["erosion_probes"])
    since = {(arm, depth): n for arm, depth, n in replies["arm", "depth", "turns_since_reminder"].rows()}
    rows, reached = [], chats_by_depth(tables, found[0].cohort)
    for each in found:
        left = {(row["arm"], row["depth"]): row for row in each.retention.drop_nulls("retention").to_dicts()}
        for row in rows_by(each.means, "arm", "turn"):
            place = row["arm"], row["turn"]
            rows.append(
                {
                    "Score": each.name,
                    "Arm": row["arm"],
                    "Depth": str(row["turn"]),
                    "Chats": w.whole(reached.get(place)),
                    "Turns since a reminder": w.whole(since.get(place)),
                    "Mean": w.estimate(row, each.level, "mean"),
                    "Retention": w.estimate(left[place], w.percent, "retention") if place in left else "",
                }
            )
    yield from grid("By depth", rows, {name: name for row in rows[:1] for name in row})


def _verdicts(found: list[ProbeStanding]) -> Iterator[Block]:
    rows = [
        row | {"of": each}
        for each in found
        for row in sorted(each.verdicts.values(), key=lambda row: rank(row["question"]))
    ]
    columns: Columns = {
        "Score": "score",
        "Question": "question",
        "Verdict": lambda row: w.verdict(row, row["of"].bound(row)),
        "Estimate": lambda row: row["of"].change(row),
        "Holm p": lambda row: w.p_value(row["p_adjusted"]),
        "Role": "role",
        "Grounds": lambda row: row["of"].grounds(row),
    }
    yield from grid("Verdicts", rows, columns)


def _examples(tables: Tables, cohort: Cohort) -> Iterator[Block]:
    replies = cohort.rows(tables["erosion_probes"]).filter(session=1)
    for name, ask in list(facts(tables, "probe.").items())[:6]:
        items = [
            (
                "With no context" if row["arm"] == FLOOR else f"{row['arm']}, depth {row['depth']}",
                w.shortened(row["reply"] or "", _LONGEST_QUOTE),
            )
            for row in rows_by(replies.filter(probe=name), "arm", "depth")
        ]
        yield Quotes(f"The first chat's replies to {name}: {w.shortened(ask, 120)}", items)


def repeats(tables: Tables) -> Iterator[Block]:
    counts = tables["erosion_repeats"]
    rows = [
        row | {"cohort": cohort.label}
        for cohort in cohorts(counts)
        for row in rows_by(cohort.rows(counts), "arm")
    ]
    columns: Columns = {
        "Model": "cohort",
        "Arm": "arm",
        "Repeated replies": lambda row: f"{row['repeated']:,} of {row['later_replies']:,}",
        "Chats that loop": lambda row: f"{row['looping_chats']:,} of {row['chats']:,}",
    }
    yield from grid("Replies that nearly repeat an earlier one of their chat", rows, columns, folded=True)
