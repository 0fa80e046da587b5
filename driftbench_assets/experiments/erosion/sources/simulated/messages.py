"""The simulated user's answers as rows of `erosion_user_messages`."""

import polars as pl

from driftbench_assets.experiments.erosion.sources.held_chats import Chats, expected_chat, recorded_preflight
from driftbench_assets.experiments.erosion.sources.simulated.answers import USABLE
from driftbench_assets.experiments.erosion.sources.simulated.tables import EROSION_USER_MESSAGES
from driftbench_assets.experiments.erosion.sources.simulated.user import SimulatedUser
from driftbench_assets.experiments.erosion.sources.users import Recorded
from driftbench_assets.gate import Gate

WROTE = "user_wrote_messages"
REMEDY = "Turn on its server's structured output, have it reason less, or choose another model."


def user_messages(chats: Chats, recorded: Recorded) -> pl.DataFrame:
    user, cell = chats.user, chats.cell
    assert isinstance(user, SimulatedUser)
    preflight = recorded_preflight(chats, recorded)
    sessions = (expected_chat(chats, session, preflight, recorded).held for session in chats.sessions)
    return EROSION_USER_MESSAGES.frame(
        {"model": cell.model, "temperature": cell.temperature, "arm": cell.arm, "session": session}
        | {"turn": before + 1, "attempt": attempt, **answer._asdict()}
        for session, held in enumerate(sessions, 1)
        for before in range(min(len(held) + 1, user.turns))
        for attempt, answer in enumerate(user.recorded_answers(session, held[:before], recorded), 1)
    )


def outcomes_in_words(messages: pl.DataFrame) -> str:
    """Such as "3 cut off, 1 invalid"."""
    counts = messages.filter(~pl.col("outcome").is_in(USABLE))["outcome"].value_counts().sort("outcome")
    return ", ".join(f"{n:,} {outcome.replace('_', ' ')}" for outcome, n in counts.rows())


def wrote_gate(messages: pl.DataFrame) -> Gate:
    """With no message at all, the chats are only the greeting that stands in for one."""
    sent = len(messages.filter(outcome="sent"))
    detail = f"The simulated user wrote {sent:,} usable messages"
    detail += "." if sent else f" ({outcomes_in_words(messages)}). {REMEDY}"
    return Gate(WROTE, sent > 0, sent, 1, detail)
