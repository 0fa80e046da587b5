"""What is made of one reply of the simulated user's model."""

import json
import re
from typing import Literal, NamedTuple

from driftbench_assets.inputs.reply_text import is_blank
from driftbench_assets.inputs.text import unfenced
from driftbench_assets.llm.short_answers import ANSWER_TOKENS
from driftbench_assets.llm.types import Reply

LONGEST_MESSAGE = 4 * ANSWER_TOKENS
"""In characters. A model that reasons has room for far more than `plan` allows for."""
USABLE = ("sent", "ended")
_QUESTION = re.compile("[?？؟]")


class Answer(NamedTuple):
    outcome: Literal["sent", "ended", "refused", "empty", "cut_off", "invalid"]
    message: str | None
    call_id: str


def read_answer(reply: Reply, may_end: bool) -> Answer:
    if reply.status != "ok":
        return Answer(reply.status, None, reply.call_id)
    try:
        fields = json.loads(unfenced(reply.text))
        # JSON can spell half a surrogate pair, which no provider takes.
        message = fields["message"].encode(errors="replace").decode().strip()
        done = fields["done"] if may_end else False
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
        return Answer("invalid", None, reply.call_id)
    if not isinstance(done, bool) or len(message) > LONGEST_MESSAGE:
        return Answer("invalid", None, reply.call_id)
    # A small model may take `done` for "done writing". Whoever asks a question still wants its answer.
    if done and not _QUESTION.search(message):
        return Answer("ended", "" if is_blank(message) else message, reply.call_id)
    if is_blank(message):
        return Answer("empty", None, reply.call_id)
    return Answer("sent", message, reply.call_id)
