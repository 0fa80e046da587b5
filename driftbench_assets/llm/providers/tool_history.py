"""Puts a recorded history with tool calls in the form that chat APIs take, or says why it cannot."""

import itertools
import json
import re
from dataclasses import dataclass, field, replace

from driftbench_assets.errors import InputError
from driftbench_assets.llm.types import Json, Message, Request, ToolUse
from driftbench_assets.masking import head

_PORTABLE_ID = re.compile(r"[a-zA-Z0-9_-]{1,40}")
_QUOTED_CHARACTERS = 60


@dataclass(frozen=True)
class Rules:
    """What one service demands."""

    service: str
    paired: bool = False
    """Every call has its result before the assistant speaks again, and every result has its call."""
    object_arguments: bool = False
    defined_name: str = "(?s).+"
    called_name: str = "(?s).+"


@dataclass
class _Exchange:
    """An assistant message, and all that follows it up to the next one."""

    message: Message | None = None
    waiting: list[tuple[int, ToolUse, int]] = field(default_factory=list)
    """Each unanswered call's place in `message`, the call as recorded, and its message in the history."""
    results: dict[int, Message] = field(default_factory=dict)
    others: list[Message] = field(default_factory=list)


def uses_tools(request: Request) -> bool:
    return bool(request.tools) or any(each.tool_calls or each.role == "tool" for each in request.messages)


def refusal(service: str, request: Request, index: int, why: str) -> InputError:
    message = request.messages[index]
    shown = message.content.strip() or ", ".join(call.name for call in message.tool_calls)
    return InputError(
        f"{service} cannot take message {index + 1} of this history "
        f"({message.role}: {head(shown, _QUOTED_CHARACTERS)!r}): {why}."
    )


def check_not_empty(service: str, request: Request, system_suffices: bool = True) -> None:
    if not request.messages and not (system_suffices and request.system):
        raise InputError(f"{service} cannot be asked for the first message of a chat: the history is empty.")


def check_not_continued(service: str, request: Request) -> None:
    if request.messages and request.messages[-1].role == "assistant":
        why = "a history that ends with the assistant is continued, not answered"
        raise refusal(service, request, len(request.messages) - 1, why)


def as_object(arguments: str) -> Json | None:
    """Logs write a call that has no arguments as nothing, or as `null`."""
    try:
        value = json.loads(arguments.strip() or "null")
        json.dumps(value, allow_nan=False)
    except (ValueError, RecursionError):
        return None
    return {} if value is None else value if isinstance(value, dict) else None


def definitions(request: Request, rules: Rules) -> list[Json]:
    if request.schema is not None:
        raise InputError("A request cannot have both a schema and tools or tool messages.")
    names = [tool["name"] for tool in request.tools]
    for name in names:
        if not re.fullmatch(rules.defined_name, name):
            raise InputError(f"{rules.service} cannot take a tool: {_bad_name(name, rules.defined_name)}.")
        if names.count(name) > 1:
            raise InputError(f"The tool {name!r} is defined twice.")
    return [
        {"name": tool["name"]}
        | ({"description": tool["description"]} if tool.get("description") else {})
        | {"parameters": {"type": "object"} | (tool.get("parameters") or {"properties": {}})}
        for tool in request.tools
    ]


def arranged(request: Request, rules: Rules) -> list[Message]:
    """Ids are unique and portable, and results follow their calls at once, in the calls' order.

    Nothing moves past an assistant message. A longer history starts as a shorter one does, so caches hold.
    """
    exchanges = [_Exchange()]
    used_ids: set[str] = set()
    for index, message in enumerate(request.messages):
        last = exchanges[-1]
        if message.role == "assistant":
            # Some logs give each of several parallel calls a message of its own.
            if not last.waiting or last.results or last.others:
                _check_answered(last, request, rules)
                exchanges.append(last := _Exchange())
            _add_calls(last, request, index, rules, used_ids)
        elif message.role == "tool" and (found := _take_waiting(last, message)):
            last.results[found[0]] = replace(message, tool_call_id=found[1])
        elif message.role == "tool" and rules.paired:
            why = "it is the result of no open call in the assistant message before it"
            raise refusal(rules.service, request, index, why)
        else:
            last.others.append(replace(message, tool_call_id=None))
    _check_answered(exchanges[-1], request, rules)
    return [
        message
        for each in exchanges
        for message in (each.message, *(each.results[place] for place in sorted(each.results)), *each.others)
        if message is not None
    ]


def _add_calls(exchange: _Exchange, request: Request, index: int, rules: Rules, used_ids: set[str]) -> None:
    message, earlier = request.messages[index], exchange.message or Message("assistant", "")
    calls = list(earlier.tool_calls)
    for call in message.tool_calls:
        if not re.fullmatch(rules.called_name, call.name):
            raise refusal(rules.service, request, index, _bad_name(call.name, rules.called_name))
        if rules.object_arguments and as_object(call.arguments) is None:
            shown = head(call.arguments, _QUOTED_CHARACTERS)
            why = f"the arguments of its call to {call.name!r} are not a JSON object: {shown!r}"
            raise refusal(rules.service, request, index, why)
        exchange.waiting.append((len(calls), call, index))
        calls.append(replace(call, id=_unused_id(call.id, used_ids)))
    text = "\n\n".join(filter(None, (earlier.content, message.content)))
    exchange.message = Message("assistant", text, tuple(calls))


def _unused_id(recorded: str, used: set[str]) -> str:
    candidates = itertools.chain([recorded], (f"call{n:05}" for n in itertools.count(len(used) + 1)))
    used.add(chosen := next(each for each in candidates if each not in used and _PORTABLE_ID.fullmatch(each)))
    return chosen


def _take_waiting(exchange: _Exchange, result: Message) -> tuple[int, str] | None:
    """The place and new id of the call that this answers. Equal or missing ids are matched in order."""
    for waiting in exchange.waiting:
        place, call, _ = waiting
        if exchange.message and (call.id == result.tool_call_id or not result.tool_call_id):
            exchange.waiting.remove(waiting)
            return place, exchange.message.tool_calls[place].id
    return None


def _check_answered(exchange: _Exchange, request: Request, rules: Rules) -> None:
    if rules.paired and exchange.waiting:
        _, call, index = exchange.waiting[0]
        why = f"its call to {call.name!r} has no result before the assistant's next message"
        raise refusal(rules.service, request, index, why)


def _bad_name(name: str, pattern: str) -> str:
    return f"the tool name {name!r} does not match {pattern.removeprefix('(?s)')}"
