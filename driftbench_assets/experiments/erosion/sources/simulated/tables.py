"""What the simulated user wrote, and how it behaved in each chat."""

from driftbench_assets.experiments.erosion.tables import ARM, SESSION
from driftbench_assets.storage import columns as c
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
