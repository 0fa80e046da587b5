"""The judge's answers."""

from driftbench_assets.experiments.erosion.tables import REPLY_KEY
from driftbench_assets.storage import columns as c
from driftbench_assets.storage.declaration import Column, Table

EROSION_JUDGMENTS = Table(
    "erosion_judgments",
    "One row per reply and judged rule that the judge was asked about: those where the rule's `when` holds.",
    key=(*REPLY_KEY, Column("rule", "VARCHAR", "The rule's name.")),
    values=(
        Column("answer", "VARCHAR", "`kept`, `broken` or `not_applicable`; NULL if the judgment failed."),
        Column("quotation", "VARCHAR", "The words that the judge gave as its reason, if any."),
        Column("quotation_found", "BOOLEAN", "Whether they occur in the messages that the judge saw."),
        Column("error", "VARCHAR", "Why the judgment failed, if it did."),
        c.CALL_ID,
    ),
)
