"""The erosion experiment's statistics and verdicts. docs/reference/analyses.md lists them by name."""

from driftbench_assets.experiments.erosion.tables import ARM, EMBEDDER, TURN
from driftbench_assets.storage import common_tables as c
from driftbench_assets.storage.declaration import Column, Table

_COHORT = (c.MODEL, c.TEMPERATURE, EMBEDDER)
_ARM = Column("arm", "VARCHAR", "The arm that is measured; NULL if the row is about no one arm.")
_REFERENCE = Column("reference", "VARCHAR", "The arm that is subtracted; NULL if there is no contrast.")
_SESSIONS = Column("n", "BIGINT", "Sessions behind the row, summed over the arms involved.")
_INTERVAL = (c.CI_LOW, c.CI_HIGH)

EROSION_RESULTS = Table(
    "erosion_results",
    "One row per statistic. Slopes are per turn.",
    key=(
        *_COHORT,
        Column("analysis", "VARCHAR", "Name of the statistic, such as `final_level`."),
        _ARM,
        _REFERENCE,
        Column(
            "specification",
            "VARCHAR",
            "Tells apart the rows of one analysis: the modelling choice, rule, prior or session, or the "
            "model, temperature or embedder that is compared with. NULL if the analysis needs no such name.",
        ),
    ),
    values=(
        c.ESTIMATE,
        Column("std_error", "DOUBLE", "Standard error of the estimate."),
        *_INTERVAL,
        Column("statistic", "DOUBLE", "The test statistic: t, or z where `df` is NULL."),
        Column("df", "DOUBLE", "Degrees of freedom."),
        c.P_VALUE,
        c.P_ADJUSTED,
        _SESSIONS,
        c.ROLE,
        Column("status", "VARCHAR", "`ok`, `not_applicable`, or `failed` for a fit that did not converge."),
        Column("reason", "VARCHAR", "Why the status is not `ok`, or a note on how to read the row."),
    ),
)

EROSION_VERDICTS = Table(
    "erosion_verdicts",
    "One row per question. The estimate, its interval and the bound are margin units over a whole chat.",
    key=(
        *_COHORT,
        Column(
            "question",
            "VARCHAR",
            "`decay` (of control), `flattening` and `level` (treatment against control); for other arms "
            "`decay:<arm>`, `flattening:<arm>:<reference>` and `level:<arm>:<reference>`.",
        ),
    ),
    values=(
        Column("verdict", "VARCHAR", "`effect`, `no_effect`, `inconclusive` or `not_applicable`."),
        Column("analysis", "VARCHAR", "The row of `erosion_results` that the verdict rests on."),
        _ARM,
        _REFERENCE,
        c.ESTIMATE,
        *_INTERVAL,
        Column("bound", "DOUBLE", "The smallest change that matters: the study's `equivalence`."),
        c.P_VALUE,
        c.P_ADJUSTED,
        Column(
            "within_bound",
            "BOOLEAN",
            "Whether the effect is shown to be smaller than the bound, by two one-sided tests.",
        ),
        Column(
            "opposite",
            "BOOLEAN",
            "Whether the score clearly moved the other way than was asked, such as up for a decay.",
        ),
        Column("sessions_needed", "BIGINT", "If inconclusive: sessions per arm that a new study would need."),
        Column(
            "scope",
            "VARCHAR",
            "What the verdict is about: `on this script`, `across question orders`, `on these goals` or, "
            "for recorded chats, `observational`.",
        ),
        c.ROLE,
        Column("reason", "VARCHAR", "The grounds for the verdict, in words."),
    ),
)

EROSION_TRAJECTORIES = Table(
    "erosion_trajectories",
    "Mean margin per arm and turn, with a t interval over sessions.",
    key=(*_COHORT, ARM, TURN),
    values=(Column("margin", "DOUBLE", "Mean margin of the scored replies."), *_INTERVAL, _SESSIONS),
)

EROSION_RESIDUE_TRAJECTORIES = Table(
    "erosion_residue_trajectories",
    "The mean margin of all that the model was sent (the residue), per arm and turn, with a t "
    "interval over sessions.",
    key=(*_COHORT, ARM, TURN),
    values=(Column("residue", "DOUBLE", "Mean margin of what the model was sent."), *_INTERVAL, _SESSIONS),
)

EROSION_DOCUMENT_MARGINS = Table(
    "erosion_document_margins",
    "Each corpus document's margin, with the document left out of its own centroid.",
    key=(
        *_COHORT,
        Column("corpus", "VARCHAR", "`institutional` or `generic`."),
        Column("document", "VARCHAR", "Name within the corpus."),
    ),
    values=(
        Column(
            "margin", "DOUBLE", "Its cosine with the institutional centroid, minus that with the generic one."
        ),
    ),
)

EROSION_COMPLIANCE = Table(
    "erosion_compliance",
    "Share of replies that keep a house rule: per turn, and pooled with intervals clustered by session.",
    key=(
        c.MODEL,
        c.TEMPERATURE,
        Column("rule", "VARCHAR", "The rule's name; NULL for keeping every rule at once."),
        ARM,
        Column("turn", "BIGINT", "Number of the reply within its chat; NULL for all turns pooled."),
    ),
    values=(
        Column("compliance", "DOUBLE", "Share of the checked replies that comply."),
        *_INTERVAL,
        Column("replies", "BIGINT", "Replies checked."),
        _SESSIONS,
    ),
)

EROSION_REMINDERS = Table(
    "erosion_reminders",
    "The `remind_every_<k>` arms beside treatment and control. Empty for a cohort with no such arm.",
    key=(*_COHORT, ARM),
    values=(
        Column("tokens", "DOUBLE", "Mean input and output tokens per session."),
        Column("margin", "DOUBLE", "Mean margin over the whole chat."),
        *_INTERVAL,
        Column(
            "retained",
            "DOUBLE",
            "The share of treatment's gain in margin over control that this arm keeps; NULL if no gain is "
            "shown.",
        ),
        Column("margin_difference", "DOUBLE", "Mean margin minus treatment's."),
        Column("margin_difference_low", "DOUBLE", "Lower end of its interval."),
        Column("margin_difference_high", "DOUBLE", "Upper end of its interval."),
        Column("compliance", "DOUBLE", "Share of replies that keep every house rule."),
        Column("compliance_difference", "DOUBLE", "Compliance minus treatment's."),
        Column("compliance_difference_low", "DOUBLE", "Lower end of its interval."),
        Column("compliance_difference_high", "DOUBLE", "Upper end of its interval."),
        Column(
            "non_inferior",
            "BOOLEAN",
            "Whether the margin is shown to be within the bound of treatment's, and compliance is not "
            "shown to be lower. NULL for treatment.",
        ),
        Column("cheapest", "BOOLEAN", "True for the cheapest of treatment and the non-inferior arms."),
        _SESSIONS,
        Column("reason", "VARCHAR", "The grounds, in words."),
    ),
)
