"""Masks credentials, card numbers and e-mail addresses in text that is made to be passed on.

Every pattern is bounded, or starts only where a run of its characters starts, so the time is linear.
"""

import re
from collections.abc import Iterator
from typing import NamedTuple

# In a tool's JSON, a word may follow an escaped line break.
_WORD_START = r"(?:(?<![A-Za-z0-9])|(?<=\\[nrt]))"
_SECRET_NAME = (
    r"(?i:pass(?:word|wd|phrase|code)|(?:api|access|secret|private|account)[ _-]?key|secret|token|cvv|cvc)"
)
_QUOTE = r"""\\?["'`“”‘’]"""
_VALUE = r"""[^\s"'`“”‘’\\]"""
_KEY_PREFIX = (
    r"sk-|[sr]k_(?:live|test)_|whsec_|gh[pousr]_|github_pat_|glpat-|xox[a-z]-|xai-|gsk_|hf_|npm_|pypi-|AIza"
    r"|ya29\.|SG\."
)
_CREDENTIALS = [
    re.compile(pattern)
    for pattern in (
        r"(?s)(?P<secret>-----BEGIN [A-Z ]{0,20}PRIVATE KEY.*?(?:-----END [A-Z ]{1,40}-----|\Z))",
        rf"{_WORD_START}(?P<secret>(?:{_KEY_PREFIX})(?=[\w-]{{0,60}}[A-Z0-9]|\w{{20}})[\w-]{{12,}}(?:\.[\w-]{{16,}})*)",
        rf"{_WORD_START}(?P<secret>A[KS]IA[A-Z0-9]{{16}})\b",
        r"(?:(?<![\w-])|(?<=\\[nrt]))(?P<secret>eyJ[\w-]{8,2000}+\.[\w-]{8,}+(?:\.[\w-]+)?)",
        r"(?:[Bb]earer|Authorization: Basic) (?=[\w.~+/-]{0,60}[0-9=]|\w{20})(?P<secret>[\w.~+/-]{8,}=*)",
        r"://[^\s:/@]{0,100}:(?!PASSWORD@)(?P<secret>[^\s/@]{1,200})@",
        rf"""{_SECRET_NAME}{_QUOTE}? ?[:=] ?\\?["'](?P<secret>[^"'\\\n]{{1,200}})\\?["']""",
        rf"{_SECRET_NAME}=(?P<secret>{_VALUE}+)",
        # In prose, only a value with a digit or a symbol: not "your password is incorrect".
        rf"{_SECRET_NAME}(?:{_QUOTE}|\*\*)?(?: is:?| ?[:=])[ *]{{1,4}}(?:{_QUOTE})?"
        rf"(?={_VALUE}{{0,60}}[0-9@#$%&_])(?P<secret>{_VALUE}{{2,}}[^\s\"'`“”‘’\\.,;)}}*])",
    )
]
_EMAIL = re.compile(
    r"(?:(?<=\\[nrt])|(?<!\\))[\w+][\w.%+'-]{0,63}+(?:@|%40)(?:[\w-]{1,63}\.){1,8}[^\W\d_]{2,24}"
)
_GAP = r"[ \u00a0\u202f\u2010-\u2013-]"
# A lookahead, so that a card is still found where it overlaps four groups that are none.
_CARDS = [
    re.compile(rf"{_WORD_START}(?<!\d\.)(?=({digits})(?![A-Za-z0-9]|\.\d))")
    for digits in (
        rf"(?:[456]\d|2[2-7]|35)\d\d(?:{_GAP}?\d{{4}}){{3}}",
        rf"3[04678]\d\d(?:{_GAP}?\d{{6}}{_GAP}?\d{{4,5}}|(?:{_GAP}\d{{4}}){{2}}{_GAP}\d{{2,3}})",
        rf"[46]\d{{3}}(?:{_GAP}?\d{{4}}){{3}}{_GAP}?\d{{3}}",
    )
]
_UUID = re.compile(r"(?i)[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}")


class _Secret(NamedTuple):
    start: int
    end: int
    kind: str
    context: tuple[int, int]
    """Its span with the words by which it is known, such as "password is"."""


def mask(text: str) -> str:
    """Replaces each credential, card number and e-mail address with its kind, in square brackets."""
    pieces, done = [], 0
    for start, end, kind, _ in sorted(_find(text), key=lambda found: (found.start, -found.end)):
        if start >= done:
            pieces += [text[done:start], f"[{kind}]"]
        done = max(done, end)
    return "".join([*pieces, text[done:]])


def widened(text: str, start: int, end: int) -> tuple[int, int]:
    """The span, grown until neither end lies within a secret. `mask` would not know a piece of one."""
    spans = [secret.context for secret in _find(text)]
    for first, last in sorted(spans):
        if first < end < last:
            end = last
    for first, last in sorted(spans, key=lambda span: -span[1]):
        if first < start < last:
            start = first
    return start, end


def head(text: str, length: int) -> str:
    """The first `length` characters, and the rest of a secret that they end in."""
    return text if len(text) <= length else text[: widened(text, 0, length)[1]]


def _find(text: str) -> Iterator[_Secret]:
    for pattern in _CREDENTIALS:
        for match in pattern.finditer(text):
            yield _Secret(*match.span("secret"), "credential", match.span())
    if "@" in text or "%40" in text:
        for match in _EMAIL.finditer(text):
            yield _Secret(*match.span(), "e-mail", match.span())
    without_uuids = _UUID.sub(lambda match: "x" * len(match[0]), text)
    for pattern in _CARDS:
        for match in pattern.finditer(without_uuids):
            if _passes_luhn(match[1]):
                yield _Secret(*match.span(1), "card", match.span(1))


def _passes_luhn(number: str) -> bool:
    digits = [int(character) for character in reversed(number) if character.isdecimal()]
    doubled = [sum(divmod(2 * digit, 10)) for digit in digits[1::2]]
    return (sum(digits[::2]) + sum(doubled)) % 10 == 0
