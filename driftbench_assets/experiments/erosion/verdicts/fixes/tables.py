"""The arm to ship, and the comparisons behind that choice."""

from driftbench_assets.experiments.erosion.tables import ARM
from driftbench_assets.storage import common_tables as c
from driftbench_assets.storage.declaration import Column, Table

EROSION_FIXES = Table(
    "erosion_fixes",
    "What to do: one row per deployable arm, in cohorts that have two or more. Always exploratory.",
    key=(c.MODEL, c.TEMPERATURE, ARM),
    values=(
        Column(
            "verdict",
            "VARCHAR",
            "`recommended`; `dearer` than that arm; `worse` than a dearer arm; `beaten` by a cheaper one; "
            "`undecided`; or `promising`, the undecided arm to test further.",
        ),
        Column("cost", "DOUBLE", "The mean cost of a chat, without probes, judges or a simulated user."),
        Column(
            "cost_unit",
            "VARCHAR",
            "`usd` at cached rates; `tokens` where there are no prices; else `characters` sent and received.",
        ),
        Column("tokens", "DOUBLE", "Mean input and output tokens of a chat, where the model reports them."),
        Column("sessions_needed", "BIGINT", "If undecided or promising: chats per arm that would settle it."),
        Column("weakest_rule", "VARCHAR", "The rule or probe's condition that the arm keeps least often."),
        Column("weakest_source", "VARCHAR", "Where it does: `turns`, or `probes` past depth 0."),
        Column("weakest_kept", "DOUBLE", "The share of the scored replies there that keep it."),
    ),
)

EROSION_FIX_CHECKS = Table(
    "erosion_fix_checks",
    "Each deployable arm against each dearer one, on each score that decides, with `compare`'s intervals.",
    key=(
        c.MODEL,
        c.TEMPERATURE,
        ARM,
        Column("reference", "VARCHAR", "The dearer arm."),
        Column("measure", "VARCHAR", "`compliance`, `probes`, `score`, `margin` or `answered`."),
        Column("item", "VARCHAR", "The rule, probe or scorer; on probes also `margin:<embedder>`; or NULL."),
    ),
    values=(
        Column(
            "verdict",
            "VARCHAR",
            "`ok`, `regressed` or `inconclusive`, as in `compare`; or `not_applicable` in either arm.",
        ),
        Column("better", "BOOLEAN", "Whether the cheaper arm is shown to be better by more than the bound."),
        Column("value", "DOUBLE", "The arm's score, as a mean over chats."),
        Column("reference_value", "DOUBLE", "The dearer arm's."),
        Column("difference", "DOUBLE", "The arm's minus the dearer arm's."),
        Column("ci_low", "DOUBLE", "Lower end of the two-sided interval at 1 - alpha."),
        Column("ci_high", "DOUBLE", "Its upper end, with Bonferroni's adjustment over the two arms' rows."),
        Column("bound", "DOUBLE", "The smallest difference that matters."),
        Column("is_share", "BOOLEAN", "Whether each reply scores 0 or 1, as under a rule."),
        Column("judged", "BOOLEAN", "Whether the row holds according to the judge."),
        Column("n", "BIGINT", "Chats in each of the two arms."),
        Column("sessions_needed", "BIGINT", "If inconclusive: chats per arm that would settle it."),
        Column("reason", "VARCHAR", "The grounds for the verdict, in words."),
    ),
)
