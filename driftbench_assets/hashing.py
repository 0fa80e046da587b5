"""Stable hashes. Ledger keys and lock files depend on these, so their output must never change."""

import hashlib
import json
from collections.abc import Iterable

_compact = json.JSONEncoder(separators=(",", ":")).encode


def digest(value: object) -> str:
    """SHA-256 of a JSON value. Key order counts, since a schema's field order is part of a request."""
    return hashlib.sha256(_compact(value).encode()).hexdigest()


def digest_of_items(items: Iterable[object]) -> str:
    """As `digest(list(items))`, without holding them all."""
    found = hashlib.sha256(b"[")
    for number, item in enumerate(items):
        found.update(("," if number else "").encode() + _compact(item).encode())
    found.update(b"]")
    return found.hexdigest()


def text_digest(text: str) -> str:
    return hashlib.sha256(text.encode(errors="surrogatepass")).hexdigest()


def derive_seed(*parts: object) -> int:
    """A 31-bit seed, which every provider accepts."""
    return int(digest(parts)[:8], 16) >> 1
