"""Serves a study's report on loopback, since a browser follows no link from a web page to a file."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

HOST = "127.0.0.1"
REPORT_URL = "DRIFTBENCH_REPORT_URL"
"""The variable in which `driftbench ui` gives the definitions the report's address."""


def is_local(host: str) -> bool:
    """Whether a `Host` header names this machine. A web page can point its own name at 127.0.0.1."""
    return host.partition(":")[0] in (HOST, "localhost")


@contextmanager
def serving_report(report: Path) -> Iterator[str]:
    """Yields the address. No other file is served."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self) -> None:
            if not is_local(self.headers.get("Host", "")):
                self.send_error(HTTPStatus.FORBIDDEN)
            elif self.path.partition("?")[0] != f"/{report.name}":
                self.send_error(HTTPStatus.NOT_FOUND)
            elif not report.exists():
                self.send_error(HTTPStatus.NOT_FOUND, "There is no report yet")
            else:
                self.send_response(HTTPStatus.OK)
                self.send_header("Content-Type", "text/html; charset=utf-8")
                self.send_header("Cache-Control", "no-store")
                self.end_headers()
                self.wfile.write(report.read_bytes())

        def log_message(self, format: str, *args: object) -> None:
            """Keeps requests out of the terminal."""

    with ThreadingHTTPServer((HOST, 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield f"http://{HOST}:{server.server_port}/{report.name}"
        finally:
            server.shutdown()
