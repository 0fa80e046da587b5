"""The `local` provider. Torch is loaded by the first `send`, in the worker's thread."""

import asyncio
from concurrent.futures import Future

from driftbench_assets.errors import InputError
from driftbench_assets.llm.providers.local import checkpoint, worker
from driftbench_assets.llm.types import Completion, Json, Request
from driftbench_assets.study.settings import Model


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
            "messages": _messages(request),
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
            return await asyncio.wrap_future(reply)
        finally:
            reply.cancel()
            self._unanswered.discard(reply)

    def parse(self, raw: Json) -> Completion:
        return Completion(
            text=raw["text"],
            status="cut_off" if raw["cut_off"] else "ok" if raw["text"].strip() else "empty",
            served_model=raw["model"],
            input_tokens=raw["input_tokens"],
            output_tokens=raw["output_tokens"],
        )

    async def aclose(self) -> None:
        """Abandons this provider's unanswered requests. The weights stay loaded."""
        for reply in list(self._unanswered):
            reply.cancel()

    def count_tokens(self, request: Request) -> int:
        """The prompt's exact length, chat template included."""
        return len(checkpoint.load(self._model.id).encode(_messages(request)))

    def context_tokens(self) -> int:
        return checkpoint.context_tokens(self._model)


def _messages(request: Request) -> list[Json]:
    system = [] if request.system is None else [{"role": "system", "content": request.system}]
    return [*system, *({"role": message.role, "content": message.content} for message in request.messages)]
