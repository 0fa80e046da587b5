"""Messages in any format, and the turns that they make."""

import sys
from bisect import bisect_left
from collections import Counter
from dataclasses import dataclass, field, replace
from functools import lru_cache
from typing import Any

from driftbench_assets.errors import InputError
from driftbench_assets.experiments.erosion.chats.tool_calls import ToolCall
from driftbench_assets.experiments.erosion.logs import sequence, tools
from driftbench_assets.experiments.erosion.logs.formats import gemini, langchain, otel_messages, responses
from driftbench_assets.experiments.erosion.logs.keys import MESSAGE_LISTS
from driftbench_assets.inputs.reply_text import is_blank, split_reasoning
from driftbench_assets.inputs.text import label

SPEAKER_KEYS = ("role", "from", "sender")
CONTENT_KEYS = ("content", "value", "text", "refusal", "tool_calls", "function_call", "audio")
SYSTEM_KEYS = ("system", "systeminstruction", "system_instruction", "instructions")
SHAPE = 'A chat looks like {"messages": [{"role": "user", "content": "..."}, {"role": "assistant", ...}]}.'
UNCHECKED_CALLS = "WARNING, tool calls that no rule checks, since their chat has no reply with text"
_AGENT = 'Replies of the role "agent", which may be a person, read as replies of the assistant'
_ROLES = {
    **dict.fromkeys(("system", "developer"), "system"),
    **dict.fromkeys(("user", "human", "customer"), "user"),
    **dict.fromkeys(
        ("assistant", "gpt", "chatgpt", "bard", "bing", "model", "bot", "ai", "agent"), "assistant"
    ),
    **dict.fromkeys(
        ("tool", "function", "ipython", "observation", "function_call", "tool_call", "tool_response"), "tool"
    ),
}
_TEXT_BLOCKS = ("text", "input_text", "output_text", "refusal")


@dataclass(frozen=True, slots=True)
class Message:
    role: str
    text: str
    fields: dict[str, Any]
    calls: tuple[tools.Call, ...] = ()
    results: tuple[tools.Result, ...] = ()


@dataclass(frozen=True, slots=True)
class Turn:
    prompt: str
    reply: str
    tool_calls: tuple[ToolCall, ...] = ()
    messages: tuple[sequence.Said, ...] = ()
    """The same, message by message. Read only for a replay."""


@dataclass(frozen=True)
class Chat:
    id: str
    system: str | None
    turns: list[Turn]
    fields: dict[str, Any] = field(default_factory=dict)
    """Its other plain values in the log."""
    tools: str | None = None
    """The definitions that its requests had, as JSON. Read only for a replay."""


@dataclass(frozen=True)
class Record:
    name: str
    # The value of a key such as `conversation_id`. A plain `id` may name a request rather than a chat.
    chat_key: str | None
    messages: list[Message]
    fields: dict[str, Any]
    tools: object = None
    time: float | None = None
    """Of its first request, in a log of traces or spans."""


class UnknownKeysError(InputError):
    """A message under keys that the study's `fields` could name."""


def lower_keys(value: object) -> dict[str, Any]:
    """An object's members by lower-case key; any other value has none."""
    return {key.strip().lower(): item for key, item in value.items()} if isinstance(value, dict) else {}


def is_role(value: object) -> bool:
    return isinstance(value, str) and _speaker(value) in _ROLES


def is_message(value: object) -> bool:
    fields = _usual_form(lower_keys(value))
    has_list = any(isinstance(fields.get(key), list) for key in MESSAGE_LISTS)
    return bool(fields.keys() & SPEAKER_KEYS) and not has_list


def _usual_form(fields: dict[str, Any]) -> dict[str, Any]:
    if "parts" in fields and not fields.keys() & {"content", "value", "text"}:
        return fields | (gemini.message(fields) or otel_messages.message(fields) or {})
    if "type" in fields and not any(fields.get(key) for key in SPEAKER_KEYS):
        return fields | (langchain.message(fields) or responses.message(fields) or {})
    return fields


@lru_cache(maxsize=256)
def _speaker(text: str) -> str:
    return label(text)


def read_message(value: object, where: str) -> Message:
    fields = _usual_form(lower_keys(value))
    given = fields.get("role") or fields.get("from") or fields.get("sender")
    if not given:
        raise UnknownKeysError("the message has no role")
    role = _ROLES.get(speaker := _speaker(str(given)))
    if role is None:
        raise InputError(f"{where}: unknown role {str(given)[:40]!r}. Use system, user, assistant or tool.")
    if role == "tool":
        content = next((fields[key] for key in ("content", "value", "text") if key in fields), None)
        if speaker in ("function_call", "tool_call"):
            return Message(role, "", fields, tools.calls_of(fields) or tools.calls_in_row(fields, content))
        result = tools.read_result(fields.get("tool_call_id"), fields.get("name"), content)
        return Message(role, "", fields, (), tools.results_of(fields) or (result,))
    if not fields.keys() & CONTENT_KEYS and fields.keys() - {*SPEAKER_KEYS, "name", "id", "finish_reason"}:
        raise UnknownKeysError('the message has no "content"')
    text = ""
    for key in ("content", "value", "text", "refusal"):
        if key in fields and (text := visible_text(fields[key], where)):
            break
    # Thousands of chats may have one long system text, which is then held once.
    text = sys.intern(text) if role == "system" else text
    return Message(role, text, fields, tools.calls_of(fields), tools.results_of(fields))


def system_text(record: dict[str, Any], where: str) -> str:
    """The instructions that a request gives beside its messages."""
    fields = lower_keys(record)
    return visible_text(next(filter(None, map(fields.get, SYSTEM_KEYS)), None), where)


def visible_text(content: object, where: str) -> str:
    """What a reader of the chat saw: no thinking, tool calls, tool results or images."""
    if content is None:
        return ""
    if isinstance(content, str | int | float):
        return str(content).strip()
    if isinstance(content, list):
        return "\n\n".join(filter(None, (visible_text(block, where) for block in content)))
    block = lower_keys(content)
    if "type" in block and label(str(block["type"])) not in _TEXT_BLOCKS:
        return ""
    for key in ("text", "refusal", "value", "parts"):
        if key in block:
            return visible_text(block[key], where)
    raise InputError(f'{where}: a content block has no text. Write it as {{"type": "text", "text": "..."}}.')


def to_chat(
    name: str, messages: list[Message], fields: dict[str, Any], in_sequence: bool = False
) -> tuple[Chat, Counter[str]]:
    """The chat, and how many messages it leaves out for each cause."""
    instructions: list[str] = []
    prompts: list[str] = []
    replies: list[tuple[int, str, str]] = []
    made: list[tools.MadeCall] = []
    waiting: list[tools.MadeCall] = []
    user_message = ""
    left_out: Counter[str] = Counter()
    for index, message in enumerate(messages):
        is_reply = False
        if message.role == "system" and not replies:
            instructions.append(message.text)
        elif message.role == "system":
            left_out["Left out, system messages after the first turn"] += 1
        elif message.role == "user" and message.text:
            prompts.append(user_message := message.text)
        elif message.text:
            reasoning, reply = split_reasoning(message.text)
            if is_reply := not is_blank(reply):
                left_out["Replies read without their inline reasoning"] += bool(reasoning)
                left_out[_AGENT] += str(message.fields.get("role")).lower() == "agent"
                replies.append((index, "\n\n".join(prompts), reply))
                prompts = []
            else:
                left_out["Left out, replies that are blank or hold only reasoning"] += 1
        elif not (message.calls or message.results):
            left_out["Left out, messages with neither text nor a tool call"] += 1
        for call in message.calls:
            made.append(tools.MadeCall(call, index, is_reply, user_message))
            waiting.append(made[-1])
            left_out["Tool calls without a name, which no rule on a tool's name sees"] += not call.tool
        for result in message.results:
            left_out["Left out, tool results that answer no call"] += not tools.answer(waiting, result)
    left_out["Left out, user messages after the last reply"] = len(prompts)
    left_out[UNCHECKED_CALLS] = 0 if replies else len(made)
    system = "\n\n".join(dict.fromkeys(filter(None, instructions)))
    turns = _turns(replies, made)
    turns = _in_sequence(turns, messages, replies, made) if in_sequence else turns
    return Chat(name, sys.intern(system) or None, turns, fields), +left_out


def _in_sequence(
    turns: list[Turn],
    messages: list[Message],
    replies: list[tuple[int, str, str]],
    made: list[tools.MadeCall],
) -> list[Turn]:
    users = {index: one.text for index, one in enumerate(messages) if one.role == "user" and one.text}
    results = [index for index, one in enumerate(messages) if one.results]
    said = sequence.by_turn(users, {index: reply for index, _, reply in replies}, made, results)
    return [replace(turn, messages=own) for turn, own in zip(turns, said, strict=True)]


def _turns(replies: list[tuple[int, str, str]], made: list[tools.MadeCall]) -> list[Turn]:
    """A call belongs to the turn of its own message or else the next one, and failing that to the last."""
    places = [index for index, _, _ in replies]
    calls: list[list[ToolCall]] = [[] for _ in replies]
    for one in made if replies else ():
        turn = min(bisect_left(places, one.message), len(places) - 1)
        details = (one.result, one.with_text, one.user_message, one.message < places[turn])
        calls[turn].append(ToolCall(len(calls[turn]) + 1, one.call.tool, one.call.arguments, *details))
    return [Turn(prompt, reply, tuple(own)) for (_, prompt, reply), own in zip(replies, calls, strict=True)]
