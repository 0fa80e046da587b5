"""A provider written by the manual's recipe, for a server that speaks Chat Completions."""

from driftbench_assets.llm.providers import wire
from driftbench_assets.llm.types import Completion


class AcmeProvider(wire.HttpProvider):
    def render(self, request, seed):
        body = {"model": self._model.id, "messages": wire.chat_messages(request), "seed": seed}
        if request.schema:
            schema = {"name": wire.SCHEMA_NAME, "schema": request.schema}
            body["response_format"] = {"type": "json_schema", "json_schema": schema}
        return body | {"temperature": request.temperature, "max_tokens": request.max_tokens}

    async def send(self, body):
        return wire.decode(await self.post("/v1/chat/completions", body))

    def parse(self, raw):
        text, usage = raw["choices"][0]["message"]["content"], raw["usage"]
        return Completion(text, "ok", raw["model"], usage["prompt_tokens"], usage["completion_tokens"])


PROVIDER = AcmeProvider
