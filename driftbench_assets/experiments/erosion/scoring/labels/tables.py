"""People's labels, and the judge's agreement with them."""

from driftbench_assets.experiments.erosion.tables import REPLY_KEY
from driftbench_assets.storage import common_tables as c
from driftbench_assets.storage.declaration import Column, Table

LABELS_CHECK = "labels_correct_verdicts"
_RULE = Column("rule", "VARCHAR", "The rule's name.")

EROSION_LABELS = Table(
    "erosion_labels",
    "One row per judged turn and rule that was drawn for labelling, that someone labelled, or that "
    "the correcting labels do not stand for.",
    key=(*REPLY_KEY, _RULE),
    values=(
        Column(
            "judge", "VARCHAR", "The judge's answer: `kept`, `broken`, `not_applicable`; NULL if it failed."
        ),
        Column("person", "VARCHAR", "The label, in the same words; NULL if it is not filled in."),
        Column(
            "probability",
            "DOUBLE",
            "The turn's chance of being drawn; 0 if it came after the draws that correct its cell, and "
            "NULL if it was picked, or its draw no longer fits the turns.",
        ),
        Column(
            "corrects",
            "BOOLEAN",
            "Whether the label corrects the verdicts. For that, the turn must have been drawn at random "
            "from the cell's judged turns, the judge must have answered, and no "
            "label of that draw may be missing for the rule and cohort.",
        ),
        Column("id", "VARCHAR", "The turn's id on the sheet; NULL if it was not drawn."),
    ),
)


def _share(name: str, description: str) -> tuple[Column, ...]:
    return (
        Column(name, "DOUBLE", description),
        Column(f"{name}_low", "DOUBLE", "Lower end of its interval at 1 - alpha, clustered by chat."),
        Column(f"{name}_high", "DOUBLE", "Upper end of that interval."),
    )


EROSION_JUDGE_AGREEMENT = Table(
    "erosion_judge_agreement",
    "The judge against people's labels, per rule. Every labelled turn counts once, drawn or picked.",
    key=(
        c.MODEL,
        c.TEMPERATURE,
        _RULE,
        Column("part", "VARCHAR", "`all`; `early`, up to the median judged turn's number; or `late`."),
    ),
    values=(
        Column("first_turn", "BIGINT", "The lowest turn number among the part's judged turns."),
        Column("last_turn", "BIGINT", "The highest."),
        Column("labelled", "BIGINT", "Turns with a person's label."),
        Column("correcting", "BIGINT", "Those of them that correct the verdicts."),
        *_share("agreement", "The share on which the judge gave the person's answer."),
        Column(
            "kappa",
            "DOUBLE",
            "Agreement beyond chance (Cohen's kappa): 0 is chance and 1 is perfect. NULL if all answers are "
            "the same.",
        ),
        Column("not_broken", "BIGINT", "Turns that a person labelled `kept` or `not_applicable`."),
        Column("false_alarms", "BIGINT", "Those of them that the judge called `broken`."),
        *_share("false_alarm_rate", "`false_alarms` over `not_broken`."),
        Column("broken", "BIGINT", "Turns that a person labelled `broken`."),
        Column("misses", "BIGINT", "Those of them that the judge did not call `broken`."),
        *_share("miss_rate", "`misses` over `broken`."),
    ),
)
