"""Chats recorded elsewhere, in the OpenAI, Anthropic and ShareGPT message formats."""

from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from driftbench_assets.errors import InputError
from driftbench_assets.hashing import digest
from driftbench_assets.inputs.text import label, object_lines, parse_json_values, read_text, unfenced

_MESSAGE_LISTS = ("messages", "conversations", "conversation", "chat_messages")
_ID_KEYS = ("id", "chat_id", "conversation_id", "session_id", "uuid")
_SPEAKER_KEYS = ("role", "from", "sender")
_CONTENT_KEYS = ("content", "value", "text", "refusal", "tool_calls", "function_call", "audio")
_ROLES = {
    **dict.fromkeys(("system", "developer"), "system"),
    **dict.fromkeys(("user", "human"), "user"),
    **dict.fromkeys(("assistant", "gpt", "chatgpt", "bard", "bing", "model", "bot", "ai"), "assistant"),
    **dict.fromkeys(
        ("tool", "function", "ipython", "observation", "function_call", "tool_call", "tool_response"), "tool"
    ),
}
_TEXT_BLOCKS = ("text", "input_text", "output_text", "refusal")
_SHAPE = 'A chat looks like {"messages": [{"role": "user", "content": "..."}, {"role": "assistant", ...}]}.'


@dataclass(frozen=True)
class Turn:
    prompt: str
    reply: str


@dataclass(frozen=True)
class Chat:
    id: str
    system: str | None
    turns: list[Turn]


@dataclass(frozen=True)
class Transcripts:
    chats: list[Chat]
    notes: list[str]


def read_transcripts(path: Path) -> Transcripts:
    """Each assistant message with text is a turn; its prompt is the user's text since the last turn."""
    chats: dict[str, Chat] = {}
    first_ids: dict[str, str] = {}
    uses: Counter[str] = Counter()
    notes = []
    for number, (line, value) in enumerate(_records(unfenced(read_text(path)), path), 1):
        where = f"{path}, line {line} (chat {number})"
        record = _lower_keys(value) if isinstance(value, dict) else {"messages": value}
        messages = next((record[key] for key in _MESSAGE_LISTS if key in record), None)
        if not isinstance(messages, list):
            raise InputError(f"{where}: there is no list of messages. {_SHAPE}")
        given_id = next((record[key] for key in _ID_KEYS if record.get(key) not in (None, "")), None)
        name = f"chat-{number}" if given_id is None else str(given_id).strip()
        system, turns = _conversation(record.get("system"), messages, where)
        content = digest([system, [(turn.prompt, turn.reply) for turn in turns]])
        if not turns:
            notes.append(f"Skipped chat {name}: it has no assistant message with text.")
        elif content in first_ids:
            notes.append(f"Skipped chat {name}: it is a duplicate of {first_ids[content]}.")
        else:
            chat_id = name
            while chat_id in chats:
                uses[name] += 1
                chat_id = f"{name} ({uses[name] + 1})"
            if chat_id != name:
                notes.append(f"Two different chats have the id {name}; the later one is called {chat_id}.")
            first_ids[content] = chat_id
            chats[chat_id] = Chat(chat_id, system, turns)
    if not chats:
        raise InputError(f"{path} has no chat in which the assistant says anything. {_SHAPE}")
    return Transcripts(_without_snapshots(list(chats.values()), notes), notes)


def _lower_keys(record: dict[str, Any]) -> dict[str, Any]:
    return {key.strip().lower(): value for key, value in record.items()}


def _is_message(value: object) -> bool:
    if not isinstance(value, dict):
        return False
    keys = _lower_keys(value).keys()
    return bool(keys & _SPEAKER_KEYS) and not keys & _MESSAGE_LISTS


def _records(text: str, path: Path) -> list[tuple[int, Any]]:
    """One value for each chat, with its line."""
    records = parse_json_values(text, path)
    if len(records) == 1:
        (line, value), depth = records[0], 1
        if isinstance(value, dict) and not _lower_keys(value).keys() & {"messages"}:
            lists = [item for item in value.values() if isinstance(item, list) and item]
            if len(lists) == 1 and not any(map(_is_message, lists[0])):
                value, depth = lists[0], 2
        if isinstance(value, list):
            lines = object_lines(text, depth)
            records = list(
                zip(lines if len(lines) == len(value) else [line] * len(value), value, strict=True)
            )
    if not records or not _is_message(records[0][1]):
        return records
    # A flat log of messages: one chat, unless the messages name theirs.
    grouped: dict[str, tuple[int, dict[str, Any]]] = {}
    for line, message in records:
        fields = _lower_keys(message) if isinstance(message, dict) else {}
        chat_id = next((str(fields[key]) for key in _ID_KEYS[1:4] if fields.get(key) is not None), "")
        grouped.setdefault(chat_id, (line, {"id": chat_id, "messages": []}))[1]["messages"].append(message)
    return list(grouped.values())


def _conversation(system: object, messages: list[Any], chat: str) -> tuple[str | None, list[Turn]]:
    instructions = [_text(system, chat)]
    turns: list[Turn] = []
    prompts: list[str] = []
    for number, message in enumerate(messages, 1):
        role, text = _message(message, f"{chat}, message {number}")
        if role == "system" and not turns:
            instructions.append(text)
        elif role == "user" and text:
            prompts.append(text)
        elif role == "assistant" and text:
            turns.append(Turn("\n\n".join(prompts), text))
            prompts = []
    return "\n\n".join(dict.fromkeys(filter(None, instructions))) or None, turns


def _message(message: object, where: str) -> tuple[str, str]:
    fields = _lower_keys(message) if isinstance(message, dict) else {}
    speaker = next((fields[key] for key in _SPEAKER_KEYS if fields.get(key)), None)
    if speaker is None and str(fields.get("type")).endswith(("_call", "_call_output", "reasoning")):
        return "tool", ""  # Items of OpenAI's Responses API.
    if speaker is None:
        raise InputError(f"{where}: the message has no role. {_SHAPE}")
    role = _ROLES.get(label(str(speaker)))
    if role is None:
        raise InputError(f"{where}: unknown role {str(speaker)[:40]!r}. Use system, user, assistant or tool.")
    if role == "tool":
        return role, ""
    if not fields.keys() & _CONTENT_KEYS and fields.keys() - {*_SPEAKER_KEYS, "name", "id"}:
        raise InputError(f'{where}: no "content" among the keys {", ".join(fields)}. {_SHAPE}')
    texts = (_text(fields.get(key), where) for key in ("content", "value", "text", "refusal"))
    return role, next(filter(None, texts), "")


def _text(content: object, where: str) -> str:
    """What a reader of the chat saw: no thinking, tool calls, tool results or images."""
    if content is None:
        return ""
    if isinstance(content, str):
        return content.strip()
    if isinstance(content, int | float):
        return str(content)
    if isinstance(content, list):
        return "\n\n".join(filter(None, (_text(block, where) for block in content)))
    block = _lower_keys(content) if isinstance(content, dict) else {}
    if "type" in block and label(str(block["type"])) not in _TEXT_BLOCKS:
        return ""
    for key in ("text", "refusal", "value", "parts"):
        if key in block:
            return _text(block[key], where)
    raise InputError(f'{where}: a content block has no text. Write it as {{"type": "text", "text": "..."}}.')


def _without_snapshots(chats: list[Chat], notes: list[str]) -> list[Chat]:
    """A log of requests repeats a chat as it grows, and the copies would pass for independent chats."""
    continued = {(chat.system, tuple(chat.turns[:-1])): chat.id for chat in chats}
    kept = []
    for chat in chats:
        if longer := continued.get((chat.system, tuple(chat.turns))):
            notes.append(f"Skipped chat {chat.id}: chat {longer} repeats it and adds a turn.")
        else:
            kept.append(chat)
    return kept
