"""The `python` provider: calls an application once for each request, and reads the messages it returns.

Nothing is tried again, since a call may have side effects.
"""

import asyncio
import copy
import json
import uuid
from collections.abc import Iterator, Mapping
from typing import Any

from driftbench_assets.errors import ApplicationError, InputError
from driftbench_assets.failures import redact
from driftbench_assets.hashing import digest
from driftbench_assets.inputs.reply_text import is_blank, split_reasoning
from driftbench_assets.llm import pricing
from driftbench_assets.llm.providers import function
from driftbench_assets.llm.types import Call, Completion, Json, Message, Request, ToolUse
from driftbench_assets.masking import head
from driftbench_assets.study.settings import Model

_SHAPES = (
    "Return text, or a list of the new `assistant` and `tool` messages as OpenAI-style dicts, "
    'or either as {"messages": ..., "usage": {"input_tokens": ..., "output_tokens": ...}}'
)


def session_id(call: Call, model: Model, study_seed: int) -> str:
    """A chat that opens with other texts is another chat. Changing this makes every study call again."""
    request = call.request
    chat = [call.model, model.id, model.version, float(request.temperature), call.arm, study_seed]
    chat += [call.chat or call.replicate, request.system, request.messages[0].content]
    return str(uuid.UUID(digest(chat)[:32], version=4))


def served_as(model: Model, file_hash: str) -> str:
    return f"{model.version} (file {file_hash})"


class CallFailed(Exception):
    def __init__(self, what: str, remedy: str, is_bad_input: bool = False) -> None:
        self._what, self._remedy, self._is_bad_input = what, remedy, is_bad_input

    def in_call(self, call: Call, body: Json) -> ApplicationError:
        kind = _WrongShapeError if self._is_bad_input else ApplicationError
        error = kind(
            f"Model {call.model!r} failed in {call.cell}, {call.replicate} (session id {body['session']}). "
            f"{self._what} {self._remedy}, then run again; recorded replies are kept."
        )
        error.model = call.model
        return error


class _WrongShapeError(InputError, ApplicationError):
    pass


class PythonProvider:
    def __init__(self, model: Model) -> None:
        self._model = model
        self._function: function.Function | None = None

    @property
    def endpoint(self) -> str:
        return self._model.id

    def render(self, request: Request, seed: int) -> Json:
        """`entries.prepare` adds the session id."""
        if request.schema is not None:
            raise InputError(f"{self._model.id} is an application, which can be given no schema.")
        system = [] if request.system is None else [{"role": "system", "content": request.system}]
        return {
            "version": self._model.version,
            "messages": [*system, *map(Message.as_dict, request.messages)],
        }

    async def send(self, body: Json) -> Json:
        environment = function.shared_environment(asyncio.get_running_loop())
        if not self._function:
            async with environment.holding({}):
                self._function = self._function or function.load(self._model)
        try:
            async with environment.holding(self._function.variables):
                messages, usage = await self._reply(function.Invocation(self._function), body)
        except CallFailed:
            function.forget_loaded()
            raise
        served = served_as(self._model, self._function.file_hash)
        imports = self._function.modules.hashes()
        raw = {"served_as": served, "imports": imports, "messages": list(map(Message.as_dict, messages))}
        return {**raw, "usage": usage} if usage else raw

    async def _reply(self, invocation: function.Invocation, body: Json) -> tuple[list[Message], Json]:
        seconds, not_retried = self._model.timeout_seconds, "It may have had effects, so it was not retried."
        # A copy, since an application may add to the list, and the body goes into the ledger.
        running = asyncio.ensure_future(invocation.run(copy.deepcopy(body["messages"]), body["session"]))
        try:
            if not (await asyncio.wait([running], timeout=seconds))[0]:
                what = f"After {seconds:g} s it was still at {invocation.line()}. {not_retried}"
                raise CallFailed(what, "Fix it or raise the model's `timeout_seconds`")
        finally:
            running.cancel()
        if (error := invocation.error) is not None:
            said = head(" ".join(redact(str(error)).split()), 500).rstrip(".")
            what = f"{invocation.line()} raised {type(error).__name__}: {said}. {not_retried}"
            raise CallFailed(what, "Fix the cause")
        try:
            return read_with_usage(invocation.returned)
        except ShapeError as error:
            raise CallFailed(f"{self._model.id} returned {error}.", _SHAPES, is_bad_input=True) from None

    def parse(self, raw: Json) -> Completion:
        """The reply's text is all that the assistant's messages say."""
        messages = read_returned(raw["messages"])
        parts = [split_reasoning(message.content) for message in messages if message.role == "assistant"]
        return Completion(
            text="\n\n".join(text for _, text in parts if not is_blank(text)),
            status="ok",
            served_model=raw["served_as"],
            input_tokens=raw.get("usage", {}).get("input_tokens"),
            output_tokens=raw.get("usage", {}).get("output_tokens"),
            has_output_limit=False,
            reasoning="".join(reasoning for reasoning, _ in parts),
            messages=tuple(messages) if len(messages) > 1 or messages[0].tool_calls else (),
        )

    async def aclose(self) -> None:
        """The function stays loaded."""


PROVIDER = PythonProvider


class ShapeError(Exception):
    """Its text completes the words "The function returned"."""


def read_with_usage(value: object) -> tuple[list[Message], Json]:
    """The messages, and the tokens that the application reports. Empty if it reports none."""
    if not (isinstance(value, Mapping) and "messages" in value):
        return read_returned(value), {}
    if unknown := [key for key in value if key not in ("messages", "usage")]:
        raise ShapeError(f"a dict with the unknown key {_shown(unknown[0])}")
    return read_returned(value["messages"]), _usage(value.get("usage"))


def _usage(given: object) -> Json:
    if given is None:
        return {}
    fields: Any = given.model_dump() if hasattr(given, "model_dump") else given
    match fields:
        case {"input_tokens": int(sent), "output_tokens": int(written)}:
            read = pricing.anthropic_usage
        case {"prompt_tokens": int(sent), "completion_tokens": int(written)}:
            read = pricing.openai_usage
        case _:
            raise ShapeError(
                f"the `usage` {_shown(given)}, which lacks whole numbers of input and output tokens"
            )
    try:
        counts = {name: read(fields)[name] for name in ("input_tokens", "output_tokens")}
        if all(0 <= (count or 0) < 2**31 for count in (sent, written, *counts.values())):
            return counts
    except (TypeError, AttributeError):
        pass
    raise ShapeError(f"the `usage` {_shown(given)}, which holds something that is no count of tokens")


def read_returned(value: object) -> list[Message]:
    """Strict, since a tool call that is not recognised would pass every rule."""
    if isinstance(value, str):
        return [Message("assistant", _encodable(value))]
    if not isinstance(value, list | tuple) or not value:
        raise ShapeError(_shown(value))
    messages, unanswered = [], list[str]()
    for number, item in enumerate(value, 1):
        try:
            messages.append(message := _message(item, unanswered))
        except ShapeError as error:
            raise ShapeError(f"a list whose message {number} {error}") from None
        unanswered += (call.id for call in message.tool_calls)
    return messages


def _shown(value: object) -> str:
    return redact(repr(value))[:120]


def _encodable(text: str) -> str:
    return text.encode(errors="replace").decode()


def _message(item: object, unanswered: list[str]) -> Message:
    fields = item.model_dump() if hasattr(item, "model_dump") else item  # as the OpenAI SDK's messages have
    if not isinstance(fields, Mapping):
        raise ShapeError(f"is {_shown(item)}, not a dict")
    if (role := fields.get("role")) == "tool":
        if (call_id := fields.get("tool_call_id")) not in unanswered:
            raise ShapeError(f"has the `tool_call_id` {_shown(call_id)}, which no open call before it has")
        unanswered.remove(call_id)
        return Message("tool", _json_text(fields.get("content"), "content"), tool_call_id=call_id)
    if role != "assistant":
        raise ShapeError(f"has the role {_shown(role)}")
    if fields.get("function_call"):
        raise ShapeError("has `function_call` in place of `tool_calls`")
    if not fields.keys() & {"content", "tool_calls", "refusal"}:
        raise ShapeError("has neither `content` nor `tool_calls`")
    text = "\n\n".join(_texts(fields.get("content") or fields.get("refusal")))
    return Message("assistant", _encodable(text), tuple(_tool_calls(fields.get("tool_calls") or [])))


def _texts(content: object) -> Iterator[str]:
    for part in content if isinstance(content, list) else [content] if content is not None else []:
        text = part.get("text") if isinstance(part, Mapping) and part.get("type") == "text" else part
        if not isinstance(text, str):
            raise ShapeError(f"has the content {_shown(part)}, which is not text")
        yield text


def _tool_calls(calls: object) -> Iterator[ToolUse]:
    if not isinstance(calls, list | tuple):
        raise ShapeError("has `tool_calls` that are not a list")
    for call in calls:
        match call.model_dump() if hasattr(call, "model_dump") else call:
            case {"id": str(call_id), "function": {"name": str(name)} as function} if name:
                yield ToolUse(
                    call_id, _encodable(name), _json_text(function.get("arguments", {}), "arguments")
                )
            case _:
                shape = '{"id": ..., "function": {"name": ..., "arguments": ...}}'
                raise ShapeError(f"has the tool call {_shown(call)}, not {shape}")


def _json_text(value: object, key: str) -> str:
    if value is None or isinstance(value, str):
        return _encodable(value or "")
    try:
        return _encodable(json.dumps(value, ensure_ascii=False))
    except (TypeError, ValueError, RecursionError):
        raise ShapeError(f"has the `{key}` {_shown(value)}, which is neither text nor JSON") from None
