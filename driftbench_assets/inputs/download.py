"""Fetching over HTTP, with retries, and saving so that a killed run leaves no partial file."""

import hashlib
import os
import time
import uuid
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime
from pathlib import Path
from typing import TYPE_CHECKING

from driftbench_assets.errors import DriftBenchError, InputError
from driftbench_assets.inputs import limits

if TYPE_CHECKING:
    import httpx2

ATTEMPTS = 5
FIRST_WAIT_SECONDS = 1.0
LONGEST_WAIT_SECONDS = 120.0
CONTACT_VARIABLE = "DRIFTBENCH_CONTACT"


def download(url: str, destination: Path, sha256: str, offline: bool = False) -> Path:
    """Make `destination` hold the file with this checksum, fetching it only if it does not yet."""
    if destination.is_file() and hashlib.sha256(destination.read_bytes()).hexdigest() == sha256.lower():
        return destination
    if offline:
        raise InputError(
            f"{destination} is missing or damaged, and this run is offline. "
            f"Run once without --offline, or save {url} there yourself."
        )
    with new_client() as client:
        content = fetch(client, url)
    if content is None:
        raise DriftBenchError(f"{url} no longer exists. Save a copy of the file as {destination}.")
    if (found := hashlib.sha256(content).hexdigest()) != sha256.lower():
        raise DriftBenchError(
            f"{url} has the checksum {found}, not {sha256}, so it was not saved. "
            f"Try again, or save the right file as {destination}."
        )
    save_atomically(destination, content)
    return destination


def new_client() -> "httpx2.Client":
    import httpx2

    # Wikimedia and the SEC both ask automated clients to say who they are and how to reach their operator.
    contact = " ".join(os.environ.get(CONTACT_VARIABLE, "").encode("ascii", "ignore").decode().split())
    about = "; ".join(filter(None, ["research corpus builder", contact]))
    agent = f"DriftBench/0.1 ({about}) httpx2/{httpx2.__version__}"
    return httpx2.Client(headers={"User-Agent": agent}, follow_redirects=True, timeout=60)


def fetch(client: "httpx2.Client", url: str) -> bytes | None:
    """The body, or None where the server says that there is no such page."""
    import httpx2

    for attempt in range(1, ATTEMPTS + 1):
        asked = None
        try:
            with client.stream("GET", url) as response:
                status = response.status_code
                if status in (404, 410):
                    return None
                # MediaWiki reports overload in a header of an otherwise successful reply.
                busy = response.headers.get("MediaWiki-API-Error") in ("maxlag", "ratelimited")
                if response.is_success and not busy:
                    return _body(response, url)
                if not busy and status < 500 and status not in (408, 429):
                    raise DriftBenchError(
                        f"{url} was refused (HTTP {status}). Check the address. Some sites also want to know "
                        f"who is asking: set {CONTACT_VARIABLE} to your e-mail address."
                    )
                cause = "the server is busy" if busy else f"HTTP {status}"
                asked = _retry_after(response.headers.get("Retry-After", ""))
        except (
            httpx2.InvalidURL,
            httpx2.UnsupportedProtocol,
            httpx2.TooManyRedirects,
            UnicodeError,
        ) as error:
            raise InputError(f"{url} cannot be fetched ({error}). Check the address.") from None
        except httpx2.RequestError as error:
            cause = str(error) or type(error).__name__
        if asked is not None and asked > LONGEST_WAIT_SECONDS:
            raise DriftBenchError(f"{url} asks for a pause of {asked:.0f} seconds. Run again after that.")
        if attempt < ATTEMPTS:
            time.sleep(FIRST_WAIT_SECONDS * 2 ** (attempt - 1) if asked is None else asked)
    raise DriftBenchError(
        f"{url} could not be fetched in {ATTEMPTS} attempts ({cause}). "
        "Check the connection and run again; finished downloads are kept."
    )


def _body(response: "httpx2.Response", url: str) -> bytes:
    body = bytearray()
    for chunk in response.iter_bytes():
        body += chunk
        if len(body) > limits.MAX_FILE_BYTES:
            raise InputError(
                f"{url} is larger than the limit of {limits.MAX_FILE_BYTES // limits.MEGABYTE} MB. "
                "Check the address."
            )
    return bytes(body)


def _retry_after(header: str) -> float | None:
    if header.isdecimal():
        return float(header)
    try:
        return max((parsedate_to_datetime(header) - datetime.now(UTC)).total_seconds(), 0)
    except (ValueError, TypeError):
        return None


def save_atomically(destination: Path, content: bytes) -> None:
    partial = destination.with_name(f".{uuid.uuid4().hex}.part")
    try:
        destination.parent.mkdir(parents=True, exist_ok=True)
        try:
            with partial.open("wb") as file:
                file.write(content)
                file.flush()
                os.fsync(file.fileno())
            partial.replace(destination)
        finally:
            partial.unlink(missing_ok=True)
    except OSError as error:
        raise DriftBenchError(
            f"{destination} cannot be saved: {error.strerror}. Check the folder's rights and free space."
        ) from None
