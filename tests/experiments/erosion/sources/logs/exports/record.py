"""Makes the exports in this folder: runs each of `agents/` against the stand-in, and keeps what that saw.

From the repository's root, with a Python that has the packages of `versions.txt`:
python -m tests.experiments.erosion.sources.logs.exports.record OTHER_PYTHON [AGENT ...]
"""

import json
import subprocess
import sys
from pathlib import Path

from tests.support.stand_in import Answer, StandIn
from tests.support.stand_in_wire import reply_body

HERE = Path(__file__).parent


def reply(seen):
    last = seen.body["messages"][-1]
    if last["role"] == "tool":
        return f"The desk says: {last['content']}."
    refs = [word for word in last["content"].replace(".", "").split() if word[1:].isdigit()]
    if not refs:
        return "Which booking do you mean?"
    answer = Answer(
        tool_calls=[("cancel_booking", {"ref": ref}) for ref in refs], input_tokens=1, output_tokens=1
    )
    body = reply_body(seen, answer) | {"model": "m"}
    # The stand-in uses its ids again in each reply, and the Agents SDK drops a call whose id it has seen.
    for ref, call in zip(refs, body["choices"][0]["message"]["tool_calls"], strict=True):
        call["id"] = f"call_{ref}"
    return Answer(raw=body)


def record(python, agent):
    with StandIn(reply) as server:
        env = {"OPENAI_BASE_URL": f"{server.url}/v1", "OPENAI_API_KEY": "dummy"}
        subprocess.run([python, HERE / "agents" / f"with_{agent}.py"], env=env, cwd=HERE, check=True)
    last = server.requests[-1]
    messages = [*last.body["messages"], {"role": "assistant", "content": reply(last)}]
    (HERE / f"{agent}.seen.json").write_text(json.dumps({"messages": messages}) + "\n")


if __name__ == "__main__":
    for name in sys.argv[2:] or ("langgraph", "pydantic_ai", "openai_agents"):
        record(sys.argv[1], name)
