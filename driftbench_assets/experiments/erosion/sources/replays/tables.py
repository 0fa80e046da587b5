"""Both sides' messages in the replays, their scores, and how they compare."""

from driftbench_assets.experiments.erosion.tables import EROSION_JUDGMENTS, EROSION_SCORES
from driftbench_assets.storage import columns as c
from driftbench_assets.storage.declaration import Column, Table

_CELL = (
    Column("model", "VARCHAR", "The replay's name."),
    Column("temperature", "DOUBLE", "The candidate's sampling temperature."),
    Column("arm", "VARCHAR", "Always `replayed`."),
)
MESSAGE_KEY = (
    *_CELL,
    Column("session", "BIGINT", "The chat's number in its log, as in `erosion_chats`."),
    Column(
        "step", "BIGINT", "Number of the assistant's message within its chat, from 1, with or without text."
    ),
    Column(
        "side", "VARCHAR", "`recorded` for the log's message, `candidate` for the one asked in its place."
    ),
)
_CHAT_ID = Column("chat_id", "VARCHAR", "The chat's own id.")
_CHATS = Column("chats", "VARCHAR", "The name of the recorded chats.")

EROSION_REPLAYS = Table(
    "erosion_replays",
    "Two rows per replayed step: the recorded message, and the candidate's on the same history.",
    key=MESSAGE_KEY,
    values=(
        _CHATS,
        _CHAT_ID,
        Column("turn", "BIGINT", "The recorded turn that the step belongs to, as in `erosion_turns`."),
        Column("user_message", "VARCHAR", "The user's last message before the step, without any reminder."),
        Column("reply", "VARCHAR", "The message's text, which is empty if it only calls tools."),
        Column("tool_calls", "VARCHAR", "Its calls, as a JSON list with the `tool` and `arguments` of each."),
        c.STATUS,
        c.CALL_ID,
        c.INPUT_TOKENS,
        c.OUTPUT_TOKENS,
        c.CALLED_AT,
    ),
)

EROSION_REPLAY_TOOLS = Table(
    "erosion_replay_tools",
    "One row per distinct definition of a tool that a replay offered its candidate.",
    key=(*_CELL, Column("number", "BIGINT", "Tells the replay's definitions apart, from 1.")),
    values=(
        Column("name", "VARCHAR", "The tool's name."),
        Column("description", "VARCHAR", "Its description, which is empty if it was inferred."),
        Column("parameters", "VARCHAR", "Its JSON Schema."),
        Column("source", "VARCHAR", "`log`, `file`, or `inferred` from the log's calls."),
    ),
)

EROSION_REPLAY_SCORES = Table(
    "erosion_replay_scores",
    "One row per message in `erosion_replays` and score.",
    key=(*MESSAGE_KEY, EROSION_SCORES.key[-1]),
    values=(_CHAT_ID, *EROSION_SCORES.values),
)

EROSION_REPLAY_JUDGMENTS = Table(
    "erosion_replay_judgments",
    "One row per message in `erosion_replays` and judged rule that the judge was asked about.",
    key=(*MESSAGE_KEY, EROSION_JUDGMENTS.key[-1]),
    values=(_CHAT_ID, *EROSION_JUDGMENTS.values),
)

EROSION_REPLAY_RESULTS = Table(
    "erosion_replay_results",
    "One row per replay and measure: the candidate against the recorded messages, as `compare` gives it.",
    key=(
        *_CELL,
        Column("measure", "VARCHAR", "`compliance`, `unbroken`, `score`, `margin` or `answered`."),
        Column("item", "VARCHAR", "The rule or scorer, if any."),
    ),
    values=(
        _CHATS,
        Column(
            "basis",
            "VARCHAR",
            "How each chat is scored: `chats` for whether it has no break, `messages` for the share of its "
            "messages, or `mean`.",
        ),
        Column("recorded", "DOUBLE", "The recorded messages' value, averaged over chats. Higher is better."),
        Column("candidate", "DOUBLE", "The candidate's."),
        Column("difference", "DOUBLE", "Candidate minus recorded."),
        Column("ci_low", "DOUBLE", "Lower end of its interval."),
        Column("ci_high", "DOUBLE", "Upper end, adjusted for the number of the replay's rows."),
        Column("tolerance", "DOUBLE", "The largest drop that is no regression."),
        Column("n", "BIGINT", "Chats behind the row."),
        Column(
            "verdict", "VARCHAR", "`ok`, `regressed`, `inconclusive`, or `not_applicable` on either side."
        ),
        Column("reason", "VARCHAR", "The verdict in words."),
        Column("caution", "VARCHAR", "Why the candidate's value says little, if it does."),
        Column("judged", "BOOLEAN", "Whether the values are according to the judge."),
        Column("recorded_applied", "BIGINT", "Recorded messages that the score applied to."),
        Column("candidate_applied", "BIGINT", "The candidate's messages that it applied to."),
        Column("recorded_broken", "BIGINT", "For a rule, the recorded messages that break it."),
        Column("candidate_broken", "BIGINT", "The candidate's messages that break it."),
    ),
)
