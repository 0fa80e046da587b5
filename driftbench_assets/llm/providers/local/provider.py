"""The `local` provider. Torch is loaded by the first `send`, in the worker's thread."""

import asyncio
from concurrent.futures import Future

from driftbench_assets.errors import InputError
from driftbench_assets.inputs.reply_text import split_reasoning
from driftbench_assets.llm.providers import tool_history, tool_replies, wire
from driftbench_assets.llm.providers.local import checkpoint, tool_calls, worker
from driftbench_assets.llm.types import Completion, Json, Request
from driftbench_assets.study.settings import Model

_RULES = tool_history.Rules("A local model")


class LocalProvider:
    def __init__(self, model: Model) -> None:
        self._model = model
        self._unanswered: set[Future[Json]] = set()

    @property
    def endpoint(self) -> str:
        return "local"

    def render(self, request: Request, seed: int) -> Json:
        if request.exact and request.schema is None:
            raise InputError("Exact distributions need a schema.")
        return {
            "model": self._model.id,
            **_chat(request),
            "temperature": request.temperature,
            "max_tokens": request.max_tokens,
            "seed": seed,
            "schema": request.schema,
            "exact": request.exact,
        }

    async def send(self, body: Json) -> Json:
        reply = worker.submit(self._model, body)
        self._unanswered.add(reply)
        try:
            return tool_replies.marked(await asyncio.wrap_future(reply), body)
        finally:
            reply.cancel()
            self._unanswered.discard(reply)

    def parse(self, raw: Json) -> Completion:
        # A call that is only thought about is no call.
        reasoning, text = split_reasoning(raw["text"]) if tool_replies.KEY in raw else ("", raw["text"])
        text, calls = tool_calls.split_calls(text) if tool_replies.KEY in raw else (text, [])
        completion = Completion(
            text=text,
            status="cut_off" if raw["cut_off"] else "ok" if text.strip() else "empty",
            served_model=raw["model"],
            input_tokens=raw["input_tokens"],
            output_tokens=raw["output_tokens"],
            reasoning=reasoning,
        )
        return tool_replies.with_calls(completion, calls)

    async def aclose(self) -> None:
        """Abandons this provider's unanswered requests. The weights stay loaded."""
        for reply in list(self._unanswered):
            reply.cancel()

    def count_tokens(self, request: Request) -> int:
        """The prompt's exact length, chat template included."""
        chat = _chat(request)
        return len(checkpoint.load(self._model.id).encode(chat["messages"], chat.get("tools")))

    def context_tokens(self) -> int:
        return checkpoint.context_tokens(self._model)


def _chat(request: Request) -> Json:
    tool_history.check_not_empty(_RULES.service, request)
    if tool_history.uses_tools(request):
        return wire.template_fields(request, _RULES, "name")
    return {"messages": _messages(request)}


def _messages(request: Request) -> list[Json]:
    system = [] if request.system is None else [{"role": "system", "content": request.system}]
    return [*system, *({"role": message.role, "content": message.content} for message in request.messages)]


PROVIDER = LocalProvider
