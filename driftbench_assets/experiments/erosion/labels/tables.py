"""People's labels."""

from driftbench_assets.experiments.erosion.tables import REPLY_KEY
from driftbench_assets.storage.declaration import Column, Table

EROSION_LABELS = Table(
    "erosion_labels",
    "One row per judged turn and rule that was drawn for labelling, or that someone labelled.",
    key=(*REPLY_KEY, Column("rule", "VARCHAR", "The rule's name.")),
    values=(
        Column("judge", "VARCHAR", "The judge's answer: `kept`, `broken` or `not_applicable`."),
        Column("person", "VARCHAR", "The label, in the same words; NULL if it is not filled in."),
        Column("probability", "DOUBLE", "The turn's chance of being drawn; NULL if it was not drawn."),
        Column(
            "corrects",
            "BOOLEAN",
            "Whether it corrects the verdicts: it was drawn, all of its rule's draw is labelled, and that "
            "draw was from all of the cell's judged turns as they are now.",
        ),
    ),
)
