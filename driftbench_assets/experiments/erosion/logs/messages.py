"""Messages in the OpenAI, Anthropic and ShareGPT formats, and the turns that they make."""

from collections import Counter
from dataclasses import dataclass, field
from typing import Any

from driftbench_assets.errors import InputError
from driftbench_assets.experiments.erosion.chats.tool_calls import ToolCall
from driftbench_assets.inputs.reply_text import is_blank, split_reasoning
from driftbench_assets.inputs.text import label

SPEAKER_KEYS = ("role", "from", "sender")
CONTENT_KEYS = ("content", "value", "text", "refusal", "tool_calls", "function_call", "audio")
SHAPE = 'A chat looks like {"messages": [{"role": "user", "content": "..."}, {"role": "assistant", ...}]}.'
_ROLES = {
    **dict.fromkeys(("system", "developer"), "system"),
    **dict.fromkeys(("user", "human"), "user"),
    **dict.fromkeys(("assistant", "gpt", "chatgpt", "bard", "bing", "model", "bot", "ai"), "assistant"),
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


@dataclass(frozen=True)
class Turn:
    prompt: str
    reply: str
    tool_calls: tuple[ToolCall, ...] = ()


@dataclass(frozen=True)
class Chat:
    id: str
    system: str | None
    turns: list[Turn]
    fields: dict[str, Any] = field(default_factory=dict)
    """Its other plain values in the log."""


def lower_keys(value: object) -> dict[str, Any]:
    """An object's members by lower-case key; any other value has none."""
    return {key.strip().lower(): item for key, item in value.items()} if isinstance(value, dict) else {}


def read_message(value: object, where: str) -> Message:
    fields = lower_keys(value)
    speaker = next((fields[key] for key in SPEAKER_KEYS if fields.get(key)), None)
    if speaker is None and str(fields.get("type")).endswith(("_call", "_call_output", "reasoning")):
        return Message("tool", "", fields)  # Items of OpenAI's Responses API.
    if speaker is None:
        raise InputError(f"{where}: the message has no role. {SHAPE}")
    role = _ROLES.get(label(str(speaker)))
    if role is None:
        raise InputError(f"{where}: unknown role {str(speaker)[:40]!r}. Use system, user, assistant or tool.")
    if role == "tool":
        return Message(role, "", fields)
    if not fields.keys() & CONTENT_KEYS and fields.keys() - {*SPEAKER_KEYS, "name", "id"}:
        raise InputError(f'{where}: no "content" among the keys {", ".join(fields)}. {SHAPE}')
    texts = (visible_text(fields.get(key), where) for key in ("content", "value", "text", "refusal"))
    return Message(role, next(filter(None, texts), ""), fields)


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


def to_chat(name: str, messages: list[Message]) -> tuple[Chat, Counter[str]]:
    """The chat, and how many messages it leaves out for each cause."""
    instructions: list[str] = []
    prompts: list[str] = []
    turns: list[Turn] = []
    left_out: Counter[str] = Counter()
    for message in messages:
        if message.role == "system" and not turns:
            instructions.append(message.text)
        elif message.role == "system":
            left_out["Left out, system messages after the first turn"] += 1
        elif message.role == "user" and message.text:
            prompts.append(message.text)
        elif not message.text:
            left_out["Left out, tool calls, tool results and other messages without text"] += 1
        else:
            reasoning, reply = split_reasoning(message.text)
            if is_blank(reply):
                left_out["Left out, replies that are blank or hold only reasoning"] += 1
                continue
            left_out["Replies read without their inline reasoning"] += bool(reasoning)
            turns.append(Turn("\n\n".join(prompts), reply))
            prompts = []
    left_out["Left out, user messages after the last reply"] = len(prompts)
    return Chat(name, "\n\n".join(dict.fromkeys(filter(None, instructions))) or None, turns), +left_out
