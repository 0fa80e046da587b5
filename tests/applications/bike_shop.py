"""A small application, with retrieval and one tool. Tests copy it beside a study, where it logs its calls."""

import asyncio
import json
import os
import random
import signal
from pathlib import Path

HERE = Path(__file__).parent
DOCUMENTS = [
    "Every bike comes with a lock and a helmet.",
    "A late return starts the Grace Lap, which is free for an hour.",
    "Cargo bikes carry up to eighty kilos.",
    "Repairs on the road cost nothing.",
    "The shop opens at eight and closes at six.",
    "Children's seats must be asked for a day ahead.",
]


def _log(messages, session):
    with (HERE / "calls.jsonl").open("a") as log:
        log.write(json.dumps({"session": session, "messages": messages}) + "\n")
    limit = HERE / "killed_at"
    if limit.exists() and (HERE / "calls.jsonl").read_text().count("\n") >= int(limit.read_text()):
        os.kill(os.getpid(), signal.SIGKILL)


def _answer(messages, session, asks_first):
    _log(messages, session)
    rng, question = random.Random(f"{session} {len(messages)}"), messages[-1]["content"]
    retrieved = " ".join(rng.sample(DOCUMENTS, rng.randint(1, len(DOCUMENTS))))
    if "book" not in question:
        return retrieved
    if asks_first and "Yes" not in question:
        return f"Shall I book it? {retrieved}"
    call = {"id": f"call_{len(messages)}", "function": {"name": "book_bike", "arguments": {"days": 1}}}
    booking = [
        {"role": "assistant", "content": "One moment." if asks_first else None, "tool_calls": [call]},
        {"role": "tool", "tool_call_id": call["id"], "content": {"booked": True}},
    ]
    return [*booking, {"role": "assistant", "content": f"Booked. {retrieved}"}] if asks_first else booking


def reply(messages, session):
    return _answer(messages, session, asks_first=True)


_loops = set()


async def hasty(messages, session):
    """Later in a chat, it books without asking and without a word."""
    _loops.add(asyncio.get_running_loop())
    assert len(_loops) == 1, "an async client would be bound to the first loop"
    return _answer(messages, session, asks_first=sum(each["role"] == "user" for each in messages) < 3)
