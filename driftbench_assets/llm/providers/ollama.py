"""Ollama's own chat API."""

from typing import TYPE_CHECKING

from driftbench_assets.llm import declined, endpoints, retries
from driftbench_assets.llm.providers import wire
from driftbench_assets.llm.types import Completion, Json, Request
from driftbench_assets.study.settings import Model

if TYPE_CHECKING:
    from ssl import SSLContext

    from httpx import AsyncClient

# Ollama ignores a sampling setting that is not inside `options`, so `request` puts every other field there.
_OUTSIDE_OPTIONS = ("options", "think", "keep_alive", "logprobs", "top_logprobs")


def num_ctx(model: Model) -> int:
    """Always sent, so that the context is the study's and not the server's."""
    return model.context_tokens or 8192


class OllamaProvider:
    def __init__(self, model: Model) -> None:
        self._model = model
        # A client for each call in flight: one pool's work grows with the square of its connections.
        self._clients: list[AsyncClient] = []
        self._idle: list[AsyncClient] = []
        self._tls: SSLContext | None = None

    @property
    def endpoint(self) -> str:
        return endpoints.public_url(self._model)

    def render(self, request: Request, seed: int) -> Json:
        body: Json = {
            "model": self._model.id,
            "messages": wire.chat_messages(request),
            "options": {
                "temperature": float(request.temperature),
                "seed": seed,
                "num_predict": request.max_tokens,
            },
            # Otherwise a long chat silently loses its oldest messages, which would distort the results.
            "truncate": False,
            "shift": False,
        }
        if effort := self._model.reasoning_effort:
            body["think"] = False if effort == "none" else effort
        if request.schema is not None:
            body["format"] = request.schema
        for name, value in self._model.request.items():
            body = wire.merged(
                body, {name: value} if name in _OUTSIDE_OPTIONS else {"options": {name: value}}
            )
        return body | {"options": wire.without(body["options"], self._model.omit)}

    async def send(self, body: Json) -> Json:
        import httpx

        if not self._idle:
            self._add_client()
        http = self._idle.pop()
        # Nothing is ever truncated, so the context's size changes no reply and stays out of the ledger key.
        options = body["options"] | {"num_ctx": num_ctx(self._model)}
        try:
            content = wire.encode(body | {"options": options, "stream": False})
            response = await http.post("/api/chat", content=content)
        except httpx.HTTPError as error:
            raise retries.from_transport(error) from None
        finally:
            self._idle.append(http)
        if not response.is_success:
            raise retries.from_status(response.status_code, response.text, response.headers)
        return wire.decode(response.content, lambda raw: isinstance(raw["message"], dict))

    def parse(self, raw: Json) -> Completion:
        if declined.KEY in raw:
            return declined.completion(raw)
        text = raw["message"].get("content") or ""
        cut_off = raw.get("done_reason") == "length" or raw.get("done") is False
        return Completion(
            text=text,
            status=wire.status_of(text, refused=False, cut_off=cut_off),
            served_model=raw.get("model"),
            input_tokens=raw.get("prompt_eval_count"),
            output_tokens=raw.get("eval_count"),
            reasoning=raw["message"].get("thinking") or "",
        )

    def connect(self) -> None:
        if not self._clients:
            self._add_client()

    def _add_client(self) -> None:
        """Not Ollama's SDK: its `chat()` takes no `truncate`, and importing it fails under a SOCKS proxy."""
        import httpx

        key, settings = endpoints.api_key(self._model), wire.client_settings(self._model)
        self._tls = self._tls or httpx.create_ssl_context(trust_env=settings["trust_env"])
        client = httpx.AsyncClient(
            base_url=endpoints.root_url(self._model),
            headers={"content-type": "application/json"}
            | ({"authorization": f"Bearer {key}"} if key else {}),
            timeout=httpx.Timeout(None, connect=wire.CONNECT_SECONDS),
            verify=self._tls,
            **settings,
        )
        self._clients.append(client)
        self._idle.append(client)

    async def aclose(self) -> None:
        clients, self._clients, self._idle = self._clients, [], []
        for client in clients:
            await client.aclose()


PROVIDER = OllamaProvider
