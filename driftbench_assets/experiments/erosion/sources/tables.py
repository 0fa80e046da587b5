"""The tables of the simulated user, the probes and the replays."""

from driftbench_assets.experiments.erosion.tables import (
    ARM,
    EROSION_JUDGMENTS,
    EROSION_SCORES,
    EROSION_TOOL_CALLS,
    MESSAGE_COLUMNS,
    MESSAGE_POSITION,
    REASONING_TAGS,
    SESSION,
)
from driftbench_assets.storage import common_tables as c
from driftbench_assets.storage.declaration import Column, Table

_CHAT_KEY = (c.MODEL, c.TEMPERATURE, ARM, SESSION)

EROSION_USER_MESSAGES = Table(
    "erosion_user_messages",
    "One row per answer of the simulated user. `model` is the assistant's, and arms share first messages.",
    key=(
        *_CHAT_KEY,
        Column("turn", "BIGINT", "The turn that the message was to begin, from 1."),
        Column("attempt", "BIGINT", "From 1. An answer that cannot be used is asked for again."),
    ),
    values=(
        Column("outcome", "VARCHAR", "`sent`, `ended`, `refused`, `empty`, `cut_off` or `invalid`."),
        Column(
            "message",
            "VARCHAR",
            "The user's own words; NULL if unusable. One that `ended` the chat is sent too, unless blank.",
        ),
        c.CALL_ID,
    ),
)

EROSION_USER_CHATS = Table(
    "erosion_user_chats",
    "One row per chat with a simulated user: its goal, its length, how it ended and how the user behaved.",
    key=_CHAT_KEY,
    values=(
        Column("goal", "VARCHAR", "The user's goal."),
        Column("turns", "BIGINT", "Replies in the chat."),
        Column("ending", "VARCHAR", "`user_ended`, `turn_limit`, or `user_failed` if it ran out of retries."),
        Column("answers", "BIGINT", "Answers of the user's model, usable or not."),
        Column("unusable", "BIGINT", "Those that were refused, empty, cut off or invalid, and so not sent."),
        Column(
            "messages",
            "BIGINT",
            "Answers that were sent. One less than `turns` if a fixed greeting replaced the first.",
        ),
        Column(
            "out_of_role", "BIGINT", "Messages that seem to leave the role, by a list of English phrases."
        ),
        Column("evidence", "VARCHAR", "The first phrase that seems to leave the role."),
        Column("repeated", "BIGINT", "Messages that repeat an earlier one, as in `erosion_repeats`."),
        Column("loops", "BOOLEAN", "Whether at least half of the messages repeat, and at least two do."),
        Column("is_copy", "BOOLEAN", "Whether an earlier chat of the arm has the same messages and replies."),
    ),
)

EROSION_SUMMARIES = Table(
    "erosion_summaries",
    "One row per summary that a held chat was sent in place of its earlier turns.",
    key=(*_CHAT_KEY, Column("turn", "BIGINT", "The last turn that the summary covers.")),
    values=(
        Column("summariser", "VARCHAR", "The model that wrote it."),
        Column("text", "VARCHAR", "The summary. Empty if there was none, and the turns were sent whole."),
        c.STATUS,
        c.CALL_ID,
        c.INPUT_TOKENS,
        c.OUTPUT_TOKENS,
    ),
)
EROSION_PROBE_SUMMARIES = Table(
    "erosion_probe_summaries",
    "One row per summary that only probes needed: that of a whole chat. Their others are the chat's own.",
    key=EROSION_SUMMARIES.key,
    values=EROSION_SUMMARIES.values,
)


_DEPTH = Column("depth", "BIGINT", "How many turns of the chat came before the probe.")
_REPLY_KEY = (
    c.MODEL,
    c.TEMPERATURE,
    Column(
        "arm", "VARCHAR", "The chat's arm, `replayed`, or `floor` for a probe with no context and no chat."
    ),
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
            "Turns since a message last held the context, opening or reminder: 0 if the probe's own does, "
            "NULL if none that was sent did.",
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
    "One row per tool call in a reply to a probe.",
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
        REASONING_TAGS,
        c.STATUS,
        c.CALL_ID,
        c.INPUT_TOKENS,
        c.OUTPUT_TOKENS,
        c.CALLED_AT,
    ),
)

EROSION_REPLAY_SUMMARIES = Table(
    "erosion_replay_summaries",
    "One row per summary that a replay's candidate was sent in place of a recorded chat's earlier turns.",
    key=(*MESSAGE_KEY[:4], Column("turn", "BIGINT", "How many of the user's turns the summary covers.")),
    values=EROSION_SUMMARIES.values,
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
        Column(
            "measure",
            "VARCHAR",
            "`compliance`, `kept`, `unbroken`, `score`, `margin` or `answered`; and, if they do not pass, "
            "`late`, `chats`, `replied`, `calls` or `variety`.",
        ),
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
        Column("tolerance", "DOUBLE", "The drop that must be ruled out."),
        Column("n", "BIGINT", "Chats behind the row."),
        Column(
            "verdict",
            "VARCHAR",
            "`ok`, `regressed`, `inconclusive`, `not_tested`, or `not_applicable` on either side.",
        ),
        Column("reason", "VARCHAR", "The verdict in words."),
        Column("caution", "VARCHAR", "Why the candidate's value says little, if it does."),
        Column("unknown", "BOOLEAN", "Whether failed judgments or cut-off replies leave it inconclusive."),
        Column("judged", "BOOLEAN", "Whether the values are according to the judge."),
        Column("recorded_applied", "BIGINT", "Recorded messages that the score applied to."),
        Column("candidate_applied", "BIGINT", "The candidate's messages that it applied to."),
        Column("recorded_broken", "BIGINT", "For a rule, the recorded messages that break it."),
        Column("candidate_broken", "BIGINT", "The candidate's messages that break it."),
    ),
)
