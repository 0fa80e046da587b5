"""Dagster's web server as `driftbench ui` starts it: it refuses the requests of other sites' pages."""

from collections.abc import Awaitable, Callable
from http import HTTPStatus
from typing import Any
from unittest.mock import patch

from dagster_webserver import cli
from dagster_webserver.app import create_app_from_workspace_process_context

from driftbench_assets.orchestration.ui import HOST, is_local

_REFUSAL = f"The UI answers only at {HOST} or localhost, and only to its own pages.".encode()


def _is_foreign(headers: dict[bytes, bytes]) -> bool:
    """A browser lets any page open a websocket or post to 127.0.0.1, but names the page in `Origin`."""
    host = headers.get(b"host", b"")
    origin = headers.get(b"origin", host).rpartition(b"://")[2]
    return not all(is_local(name.decode("latin-1")) for name in (host, origin))


def _guarded_app(*arguments: Any, **options: Any) -> Callable[..., Awaitable[None]]:
    app = create_app_from_workspace_process_context(*arguments, **options)

    async def guarded(scope: Any, receive: Any, send: Any) -> None:
        if scope["type"] == "lifespan" or not _is_foreign(dict(scope["headers"])):
            await app(scope, receive, send)
        elif scope["type"] == "websocket":
            await send({"type": "websocket.close"})  # Before it is accepted, this answers 403.
        else:
            await send({"type": "http.response.start", "status": HTTPStatus.FORBIDDEN.value})
            await send({"type": "http.response.body", "body": _REFUSAL})

    return guarded


if __name__ == "__main__":
    with patch.object(cli, "create_app_from_workspace_process_context", _guarded_app):
        cli.main()  # type: ignore[no-untyped-call]
