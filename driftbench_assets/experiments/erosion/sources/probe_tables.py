"""The replies to the probes, the judge's answers on them, and what is left of the context."""

from driftbench_assets.experiments.erosion.tables import (
    ARM,
    EROSION_JUDGMENTS,
    EROSION_TOOL_CALLS,
    MESSAGE_COLUMNS,
    MESSAGE_POSITION,
    SESSION,
)
from driftbench_assets.storage import columns as c
from driftbench_assets.storage.declaration import Column, Table

LOST = {"no_reply": "refused or without text", "judge_failed": "failed by the judge"}
"""The statuses of a score that drop a chat's probe at every depth, in words."""

_DEPTH = Column("depth", "BIGINT", "How many turns of the chat came before the probe.")
_REPLY_KEY = (
    c.MODEL,
    c.TEMPERATURE,
    Column("arm", "VARCHAR", "The chat's arm, or `floor` for a probe with no context and no chat."),
    SESSION,
    _DEPTH,
    Column("probe", "VARCHAR", "The probe's name."),
)

EROSION_PROBES = Table(
    "erosion_probes",
    "One row per reply to a probe.",
    key=_REPLY_KEY,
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

EROSION_PROBE_MESSAGES = Table(
    "erosion_probe_messages",
    "One row per message of a probe: the question, and then all that answered it.",
    key=(*_REPLY_KEY, MESSAGE_POSITION),
    values=MESSAGE_COLUMNS,
)
EROSION_PROBE_TOOL_CALLS = Table(
    "erosion_probe_tool_calls",
    "One row per tool call in an application's reply to a probe.",
    key=(*_REPLY_KEY, EROSION_TOOL_CALLS.key[-1]),
    values=EROSION_TOOL_CALLS.values,
)

EROSION_PROBE_JUDGMENTS = Table(
    "erosion_probe_judgments",
    "One row per reply to a probe and judged rule or condition that the judge was asked about.",
    key=(*_REPLY_KEY, Column("rule", "VARCHAR", "The name of the rule, or of the probe for its condition.")),
    values=EROSION_JUDGMENTS.values,
)

EROSION_RETENTION = Table(
    "erosion_retention",
    "The share of the context's effect on a score that is left at each depth, from the probes.",
    key=(
        c.MODEL,
        c.TEMPERATURE,
        Column("score", "VARCHAR", "The name of the rule, probe or scorer, or `margin:<embedder>`."),
        ARM,
        _DEPTH,
    ),
    values=(
        Column(
            "retention",
            "DOUBLE",
            "(`mean` − `floor`) / (`start` − `floor`); NULL unless `context:<arm>` is an `effect`.",
        ),
        Column(
            "ci_low",
            "DOUBLE",
            "Lower end of retention's interval (Fieller's); NULL at depth 0, or if the data set no limits "
            "to it.",
        ),
        Column("ci_high", "DOUBLE", "Its upper end."),
        Column("mean", "DOUBLE", "The mean score at this depth, over the chats."),
        Column("start", "DOUBLE", "The same chats' mean score at depth 0."),
        Column("floor", "DOUBLE", "The mean score with no context."),
        Column("n", "BIGINT", "Chats behind the row."),
    ),
)
