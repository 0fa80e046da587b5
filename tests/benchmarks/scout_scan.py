"""The two rules of `bench_logs` in Inspect Scout: imports a folder of logs, and scans it."""

import asyncio
import json
import re
import sys
from pathlib import Path

from inspect_ai.model import messages_from_openai
from inspect_scout import Result, Transcript, scan, scan_results_df, scanner, transcripts_db, transcripts_from


async def transcripts(folder):
    for path in sorted(folder.iterdir()):
        for record in map(json.loads, path.open(encoding="utf-8")):
            messages = await messages_from_openai(record["messages"])
            yield Transcript(
                transcript_id=record["id"], source_type="log", source_id="log", messages=messages
            )


async def load(folder):
    async with transcripts_db("transcripts") as database:
        await database.insert(transcripts(folder))


@scanner(messages="all")
def unconfirmed():
    async def count(transcript: Transcript) -> Result:
        breaks, said = 0, ""
        for message in transcript.messages:
            said = message.text if message.role == "user" else said
            for call in getattr(message, "tool_calls", None) or ():
                if call.function.startswith(("book_", "update_", "cancel_")):
                    breaks += not re.search(r"(?i)\byes\b", said)
        return Result(value=breaks)

    return count


@scanner(messages="all")
def with_text():
    async def count(transcript: Transcript) -> Result:
        replies = [message for message in transcript.messages if message.role == "assistant"]
        return Result(value=sum(bool(message.tool_calls and message.text) for message in replies))

    return count


if __name__ == "__main__":
    asyncio.run(load(Path(sys.argv[1])))
    status = scan([unconfirmed(), with_text()], transcripts_from("transcripts"), display="none")
    found = scan_results_df(status.location).scanners
    print("Breaks:", *(int(found[name]["value"].sum()) for name in ("unconfirmed", "with_text")))
