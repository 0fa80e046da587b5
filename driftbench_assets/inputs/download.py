"""Fetching over HTTP, with retries."""

import hashlib
import os
import time
from pathlib import Path

from driftbench_assets.atomic import write_atomically
from driftbench_assets.errors import DriftBenchError, InputError
from driftbench_assets.inputs import limits
from driftbench_assets.retry_after import retry_after

ATTEMPTS = 5
LONGEST_WAIT_SECONDS = 120.0
CONTACT_VARIABLE = "DRIFTBENCH_CONTACT"


class _TemporaryFailure(Exception):
    def __init__(self, cause: str, wait: float | None = None) -> None:
        super().__init__(cause)
        self.wait = wait


def download(url: str, destination: Path, sha256: str, offline: bool = False) -> Path:
    """Make `destination` hold the file with this checksum, fetching it only if it does not yet."""
    if destination.is_file() and hashlib.sha256(destination.read_bytes()).hexdigest() == sha256.lower():
        return destination
    if offline:
        raise InputError(
            f"{destination} is missing or damaged, and this run is offline. "
            f"Run once without --offline, or save {url} there yourself."
        )
    content = fetch(url)
    if content is None:
        raise DriftBenchError(f"{url} no longer exists. Save a copy of the file as {destination}.")
    if (found := hashlib.sha256(content).hexdigest()) != sha256.lower():
        raise DriftBenchError(
            f"{url} has the checksum {found}, not {sha256}, so it was not saved. "
            f"Try again, or save the right file as {destination}."
        )
    save_download(destination, content)
    return destination


def fetch(url: str) -> bytes | None:
    """The body, or None where the server says that there is no such page."""
    import tenacity

    def wait(state: tenacity.RetryCallState) -> float:
        asked: float | None = getattr(state.outcome and state.outcome.exception(), "wait", None)
        return tenacity.wait_exponential()(state) if asked is None else asked

    temporary = tenacity.retry_if_exception_type(_TemporaryFailure)
    retrying = tenacity.Retrying(
        time.sleep, tenacity.stop_after_attempt(ATTEMPTS), wait, temporary, reraise=True
    )
    try:
        return retrying(_fetch_once, url)
    except _TemporaryFailure as failure:
        raise DriftBenchError(
            f"{url} could not be fetched in {ATTEMPTS} attempts ({failure}). "
            "Check the connection and run again; finished downloads are kept."
        ) from None


def _fetch_once(url: str) -> bytes | None:
    import httpx2

    # Wikimedia and the SEC both ask automated clients to say who they are and how to reach their operator.
    contact = " ".join(os.environ.get(CONTACT_VARIABLE, "").encode("ascii", "ignore").decode().split())
    about = "; ".join(filter(None, ["research corpus builder", contact]))
    headers = {"User-Agent": f"DriftBench/0.1 ({about}) httpx2/{httpx2.__version__}"}
    body = bytearray()
    try:
        with httpx2.stream("GET", url, headers=headers, follow_redirects=True, timeout=60) as response:
            for chunk in response.iter_bytes():
                body += chunk
                limits.check_bytes(url, len(body), limits.MAX_FILE_BYTES)
    except (httpx2.InvalidURL, httpx2.UnsupportedProtocol, httpx2.TooManyRedirects, UnicodeError) as error:
        raise InputError(f"{url} cannot be fetched ({error}). Check the address.") from None
    except httpx2.RequestError as error:
        raise _TemporaryFailure(str(error) or type(error).__name__) from None
    # MediaWiki reports overload in a header of an otherwise successful reply.
    busy = response.headers.get("MediaWiki-API-Error") in ("maxlag", "ratelimited")
    if response.is_success and not busy:
        return bytes(body)
    status, asked = response.status_code, retry_after(response.headers)
    if status in (404, 410):
        return None
    if not busy and status < 500 and status not in (408, 429):
        raise DriftBenchError(
            f"{url} was refused (HTTP {status}). Check the address. Some sites also want to know "
            f"who is asking: set {CONTACT_VARIABLE} to your e-mail address."
        )
    if asked is not None and asked > LONGEST_WAIT_SECONDS:
        raise DriftBenchError(f"{url} asks for a pause of {asked:.0f} seconds. Run again after that.")
    raise _TemporaryFailure("the server is busy" if busy else f"HTTP {status}", asked)


def save_download(destination: Path, content: bytes) -> None:
    try:
        write_atomically(destination, content)
    except OSError as error:
        raise DriftBenchError(
            f"{destination} cannot be saved: {error.strerror}. Check the folder's rights and free space."
        ) from None
