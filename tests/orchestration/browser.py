"""The real `driftbench ui`, and a Chromium that can reach nothing but it."""

import os
import shutil
import signal
import time
import urllib.request
from contextlib import contextmanager, suppress

import pytest

from tests.support.servers import free_port

PATIENCE_SECONDS = 300
_NO_NETWORK = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--no-pings",
    "--no-proxy-server",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]


def wait_until(condition, what):
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not condition():
        assert time.monotonic() < deadline, f"Gave up waiting until {what}."
        time.sleep(0.5)


def _answers(url):
    with suppress(OSError), urllib.request.build_opener(urllib.request.ProxyHandler({})).open(url, timeout=5):
        return True
    return False


@contextmanager
def serving_ui(lab):
    """Yields the process, which leads a group of its own as in a terminal, and the UI's address."""
    port = free_port()
    url = f"http://127.0.0.1:{port}"
    with (lab.folder / "ui.log").open("w") as log:
        ui = lab.spawn("ui", "--port", str(port), stdout=log, cwd=lab.folder, start_new_session=True)
    try:
        wait_until(lambda: ui.poll() is not None or _answers(f"{url}/server_info"), "the UI answers")
        assert ui.poll() is None, (lab.folder / "ui.log").read_text()
        yield ui, url
    finally:
        with suppress(ProcessLookupError):
            os.killpg(ui.pid, signal.SIGKILL)
        ui.wait()


def need_chromium():
    pytest.importorskip("playwright", reason="`playwright` is not installed")
    return shutil.which("chromium") or pytest.skip("`chromium` is not installed")


@contextmanager
def open_page(url, width=1500, height=900):
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=need_chromium(), args=_NO_NETWORK)
        size = {"width": width, "height": height}
        page = browser.new_page(base_url=url, viewport=size, reduced_motion="reduce")
        page.route(lambda address: not address.startswith(f"{url}/"), lambda route: route.abort())
        page.set_default_timeout(PATIENCE_SECONDS * 1000)
        yield page
        browser.close()
