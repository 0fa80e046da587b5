"""Calls the application once for each request. Nothing is tried again, since a call may have side effects."""

import asyncio
import copy
import uuid

from driftbench_assets.errors import ApplicationError, InputError
from driftbench_assets.failures import redact
from driftbench_assets.hashing import digest
from driftbench_assets.inputs.reply_text import is_blank, split_reasoning
from driftbench_assets.llm.providers.python import function
from driftbench_assets.llm.providers.python.messages import ShapeError, read_returned
from driftbench_assets.llm.types import Call, Completion, Json, Message, Request
from driftbench_assets.masking import head
from driftbench_assets.study.settings import Model

_SHAPES = "Return text, or a list of the new `assistant` and `tool` messages as OpenAI-style dicts"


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
                messages = await self._reply(function.Invocation(self._function), body)
        except CallFailed:
            function.forget_loaded()
            raise
        served = served_as(self._model, self._function.file_hash)
        imports = self._function.modules.hashes()
        return {"served_as": served, "imports": imports, "messages": list(map(Message.as_dict, messages))}

    async def _reply(self, invocation: function.Invocation, body: Json) -> list[Message]:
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
            return read_returned(invocation.returned)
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
            input_tokens=None,
            output_tokens=None,
            reasoning="".join(reasoning for reasoning, _ in parts),
            messages=tuple(messages) if any(message.tool_calls for message in messages) else (),
        )

    async def aclose(self) -> None:
        """The function stays loaded."""


PROVIDER = PythonProvider
