"""The replies to the probes."""

from driftbench_assets.experiments.erosion.tables import SESSION
from driftbench_assets.storage import columns as c
from driftbench_assets.storage.declaration import Column, Table

EROSION_PROBES = Table(
    "erosion_probes",
    "One row per reply to a probe.",
    key=(
        c.MODEL,
        c.TEMPERATURE,
        Column("arm", "VARCHAR", "The chat's arm, or `floor` for a probe with no context and no chat."),
        SESSION,
        Column("depth", "BIGINT", "How many turns of the chat came before the probe."),
        Column("probe", "VARCHAR", "The probe's name."),
    ),
    values=(
        Column("prompt", "VARCHAR", "The user message as sent, with any context or filler."),
        Column("reply", "VARCHAR", "The assistant's text."),
        c.STATUS,
        Column(
            "turns_since_reminder",
            "BIGINT",
            "Turns since a user message last held the context: 0 if the probe's own does, NULL if none did.",
        ),
        c.CALL_ID,
        c.INPUT_TOKENS,
        c.OUTPUT_TOKENS,
        c.CALLED_AT,
    ),
)
