"""Fetches over HTTP, once and with retries: a file with a checksum, or the pages that a manifest lists."""

import hashlib
import json
import os
import re
import time
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Any
from urllib.parse import quote, unquote, urlencode, urljoin, urlsplit

from driftbench_assets.atomic import write_atomically
from driftbench_assets.errors import DriftBenchError, InputError
from driftbench_assets.hashing import digest, text_digest
from driftbench_assets.inputs import limits
from driftbench_assets.inputs.documents import CorpusDocument, pdf_text
from driftbench_assets.inputs.text import clean_text, parse_json_values, read_text, unfenced
from driftbench_assets.masking import head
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
    content = _fetch(url)
    if content is None:
        raise DriftBenchError(f"{url} no longer exists. Save a copy of the file as {destination}.")
    if (found := hashlib.sha256(content).hexdigest()) != sha256.lower():
        raise DriftBenchError(
            f"{url} has the checksum {found}, not {sha256}, so it was not saved. "
            f"Try again, or save the right file as {destination}."
        )
    _save(destination, content)
    return destination


def _fetch(url: str) -> bytes | None:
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


def _save(destination: Path, content: bytes) -> None:
    try:
        write_atomically(destination, content)
    except OSError as error:
        raise DriftBenchError(
            f"{destination} cannot be saved: {error.strerror}. Check the folder's rights and free space."
        ) from None


DEFAULT_API = "https://en.wikipedia.org/w/api.php"
_KEYS = ("api", "wikipedia", "pdfs", "description")
_RECORD_KEYS = {"name", "text", "source", "licence", "skipped", "fetched_at", "sha256"}
_BACK_MATTER = re.compile(
    r"^== ?(See also|References|Notes|Footnotes|Further reading|External links) ?==$", re.MULTILINE
)


@dataclass(frozen=True)
class Link:
    """An article (`url` is its wiki's API) or, with no title, a PDF file."""

    url: str
    title: str | None = None

    def saved_in(self, downloads: Path) -> Path:
        return downloads / f"{digest([self.url, self.title])[:32]}.json"


def read_manifest(path: Path) -> list[Link] | None:
    """The links of a manifest, or None where the path is some other kind of corpus."""
    if path.is_dir() or path.suffix.lower() not in (".json", ".urls", ".txt"):
        return None
    text = unfenced(read_text(path))
    if path.suffix.lower() != ".json":
        lines = [line for line in map(str.strip, text.split("\n")) if line and not line.startswith("#")]
        listed = path.suffix.lower() == ".urls" or (lines and all(map(_is_address, lines)))
        return [_link(line, path) for line in lines] if listed else None
    value = parse_json_values(text, path)[0][1]
    if isinstance(value, list) and all(isinstance(item, str) for item in value):
        return [_link(item, path) for item in value]
    if not isinstance(value, dict) or not value.keys() & {"api", "wikipedia", "pdfs"}:
        return None
    if unknown := [key for key in value if key not in _KEYS]:
        raise InputError(f"{path}: unknown key {unknown[0]!r}. A manifest has {', '.join(_KEYS)}.")
    api = _address(value.get("api", DEFAULT_API), path)
    articles = [
        _link(title, path) if _is_address(title) else Link(api, title)
        for title in _strings(value, "wikipedia", path)
    ]
    return articles + [Link(_address(url, path)) for url in _strings(value, "pdfs", path)]


def _strings(manifest: dict[str, Any], key: str, path: Path) -> list[str]:
    items = manifest.get(key, [])
    if not isinstance(items, list) or not all(isinstance(item, str) and item.strip() for item in items):
        raise InputError(f'{path}: "{key}" must be a list of texts, none of them empty.')
    return [item.strip() for item in items]


def _is_address(text: str) -> bool:
    return re.fullmatch(r"(?i)https?://[^\s/]+\S*", text) is not None


def _address(value: object, path: Path) -> str:
    try:
        if isinstance(value, str) and _is_address(value.strip()) and urlsplit(value.strip()).hostname:
            return value.strip()
    except ValueError:
        pass
    raise InputError(f"{path}: {head(str(value), 80)!r} is not a web address. Write it as https://host/page.")


def _link(value: str, path: Path) -> Link:
    url = _address(value, path)
    page = urlsplit(url).path
    if page.startswith("/wiki/") and not page.lower().endswith(".pdf"):
        return Link(urljoin(url, "/w/api.php"), unquote(page.removeprefix("/wiki/")).replace("_", " "))
    return Link(url)


def unsaved(links: list[Link], downloads: Path) -> list[Link]:
    return [link for link in dict.fromkeys(links) if not _is_saved(link, downloads)]


def linked_documents(
    path: Path, links: list[Link], downloads: Path, offline: bool
) -> tuple[list[CorpusDocument], list[str]]:
    if wanted := unsaved(links, downloads):
        if offline:
            raise InputError(
                f"{path}: {len(wanted)} of {len(links)} pages, such as {wanted[0].title or wanted[0].url!r}, "
                f"are not saved in {downloads}, and this run is offline. Run once without --offline."
            )
        for link in wanted:  # One request at a time, as Wikimedia asks.
            _fetch_and_save(link, downloads)
    documents: dict[str, CorpusDocument] = {}
    notes = []
    for link in links:
        record, label = json.loads(link.saved_in(downloads).read_bytes()), link.title or link.url
        if record["skipped"]:
            notes.append(f"Skipped {label}: {record['skipped']}.")
        elif record["source"] in documents:
            notes.append(f"Skipped {label}: it is the same page as {record['name']}.")
        else:
            fetched_at = datetime.fromisoformat(record["fetched_at"])
            documents[record["source"]] = CorpusDocument(
                record["name"], record["text"], record["source"], record["licence"], fetched_at
            )
    return list(documents.values()), notes


def _is_saved(link: Link, downloads: Path) -> bool:
    try:
        record = json.loads(link.saved_in(downloads).read_bytes())
        return bool(record.keys() >= _RECORD_KEYS and text_digest(record["text"]) == record["sha256"])
    except (OSError, ValueError, AttributeError):
        return False


def _fetch_and_save(link: Link, downloads: Path) -> None:
    record = {"name": link.title, "text": "", "source": link.url, "licence": None, "skipped": None}
    record |= _pdf(link.url) if link.title is None else _article(link.url, link.title)
    record["fetched_at"] = datetime.now(UTC).isoformat(timespec="seconds")
    record["sha256"] = text_digest(record["text"] or "")
    _save(link.saved_in(downloads), json.dumps(record, indent=1).encode())


def _pdf(url: str) -> dict[str, str | None]:
    content = _fetch(url)
    if content is None:
        return {"skipped": "the page is missing"}
    if b"%PDF-" not in content[:1024]:
        raise InputError(
            f"{url} did not return a PDF. A manifest lists PDF files and wiki articles; "
            "save other pages into a folder and use that as the corpus."
        )
    name = clean_text(unquote(urlsplit(url).path.rpartition("/")[2])) or url
    return {"name": name, "text": pdf_text(content, url)}


def _article(api: str, title: str) -> dict[str, str | None]:
    if "|" in title:  # The API would take it for two titles.
        return {"skipped": "the page is missing"}
    query = {
        "action": "query",
        "format": "json",
        "formatversion": 2,
        "prop": "extracts|info|pageprops",
        "explaintext": 1,
        "inprop": "url",
        "ppprop": "disambiguation",
        "meta": "siteinfo",
        "siprop": "rightsinfo",
        "redirects": 1,
        "maxlag": 5,
        "titles": title,
    }
    content = _fetch(f"{api}{'&' if '?' in api else '?'}{urlencode(query)}") or b""
    try:
        answer = json.loads(content)["query"]
        page = answer.get("pages", [{"missing": True}])[0]
        if "missing" in page or "invalid" in page:
            return {"skipped": "the page is missing"}
        if "disambiguation" in page.get("pageprops", {}):
            return {"skipped": "it is a disambiguation page; use a more exact title"}
        return {
            "name": clean_text(page["title"]),
            "text": clean_text(_BACK_MATTER.split(page["extract"])[0]).strip(),
            "source": page.get("fullurl") or urljoin(api, "/wiki/" + quote(page["title"].replace(" ", "_"))),
            "licence": answer.get("rightsinfo", {}).get("text") or None,
        }
    except (ValueError, LookupError, TypeError, AttributeError):
        raise DriftBenchError(
            f"{api} gave no article text for {title!r} (it answered {head(repr(content), 200)}). "
            'Check that "api" is the api.php of a MediaWiki site with text extracts, and run again.'
        ) from None
