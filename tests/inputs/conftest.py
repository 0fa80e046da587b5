import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from types import SimpleNamespace

import pytest

from driftbench_assets.inputs import download


@pytest.fixture
def site(monkeypatch):
    """A loopback server. `answer(path)` gives (status, headers, body); pauses are recorded, not taken."""
    site = SimpleNamespace(requests=[], pauses=[], answer=None)

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            site.requests.append((self.path, self.headers["User-Agent"]))
            status, headers, body = site.answer(self.path)
            self.send_response(status)
            for name, value in ({"Content-Length": str(len(body))} | headers).items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(body)

        def log_message(self, *_):
            pass

    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setattr(download, "time", SimpleNamespace(sleep=site.pauses.append))
    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        site.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield site
        server.shutdown()


@pytest.fixture
def pdf():
    def pdf(text):
        import io

        from matplotlib import rc_context
        from matplotlib.backends.backend_pdf import FigureCanvasPdf
        from matplotlib.figure import Figure

        figure, file = Figure(), io.BytesIO()
        figure.text(0, 0.5, text)
        with rc_context({"pdf.use14corefonts": True}):
            FigureCanvasPdf(figure).print_pdf(file)  # `savefig` is blanked in most tests.
        return file.getvalue()

    return pdf
