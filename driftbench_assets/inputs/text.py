"""Text and JSON files, in the encodings that editors and spreadsheets write."""

import codecs
import json
import re
import unicodedata
from pathlib import Path
from typing import Any

from driftbench_assets.errors import InputError
from driftbench_assets.inputs import limits

# UTF-32 comes first, since its little-endian mark begins with that of UTF-16.
_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
    (codecs.BOM_UTF8, "utf-8"),
)
_BINARY_SIGNATURES = (b"%PDF-", b"PK\x03\x04", b"\xd0\xcf\x11\xe0", b"\x1f\x8b", b"\x89PNG", b"\xff\xd8\xff")
_CONTROLS = re.compile("[\x00-\x08\x0e-\x19\x1c-\x1f]")
_SURROGATES = re.compile("[\ud800-\udfff]")
_COLOUR_CODES = re.compile(r"\x1b\[[0-9;]*m")
_FENCED = re.compile(r"(\s*)```\w* *(\n.*\n)```\s*", re.DOTALL)
_UTF8_SEQUENCE = re.compile(rb"[\xc2\xc3][\x80-\xbf]|\xe2[\x80-\x84][\x80-\xbf]|\xf0\x9f[\x80-\xbf]{2}")
# What other code pages look like when read as Windows-1252: whole words of accented letters (Cyrillic,
# Greek, East Asian), or a capital or a symbol inside a word (Mac Roman, DOS, Central European).
_NOT_WESTERN = re.compile(
    "[À-ÿ]{4}|[^\x00-\x7f\xa0…•·—–]{6}|[a-z][À-ÖØ-ÞŠŒŽŸ]|[a-z][‚ƒˆ‰]|[A-Za-z][„†‡¤¥£¢¹³¿¡±¶¼¾][a-z]|\ufffd"
)
_JSON_TOKEN = re.compile(r'"[^"\\]*+(?:\\.[^"\\]*+)*+"|[\[\]{}]')
_NON_SPACE = re.compile(r"[^\s\ufeff]")


def read_text(path: Path) -> str:
    """The file's text, the same whatever its encoding and line endings."""
    limits.check_file(path)
    return decode(path.read_bytes(), str(path))


def decode(data: bytes, origin: str, declared: str | None = None) -> str:
    """Decode by fixed rules, and refuse where they would have to guess."""
    marked = next((encoding for mark, encoding in _MARKS if data.startswith(mark)), None)
    binary = InputError(f"{origin} holds binary data, not text. Save it as plain text (UTF-8).")
    if data.startswith(_BINARY_SIGNATURES):
        raise binary
    try:
        text = data.decode(marked or _unmarked_utf16(data) or "utf-8")
    except UnicodeDecodeError as error:
        if not marked and b"\x00" in data:
            raise binary from None
        if marked or (not declared and _UTF8_SEQUENCE.search(data)):
            line = data.count(b"\n", 0, error.start) + 1
            raise InputError(
                f"{origin}, line {line}: the file mixes encodings or is cut short. "
                "Mend that line and save the file as UTF-8."
            ) from None
        text = _decode_legacy(data, origin, declared)
    text = _COLOUR_CODES.sub("", text).rstrip("\x00\x1a")  # Padding, and the end-of-file mark of DOS tools.
    if len(_CONTROLS.findall(text[:100_000])) > min(len(text), 100_000) / 50:
        raise binary
    return clean_text(text)


def _unmarked_utf16(data: bytes) -> str | None:
    sample = data[:4096]
    even, odd = sample[::2].count(0), sample[1::2].count(0)
    if max(even, odd) <= len(sample) / 20 or min(even, odd) > max(even, odd) / 4:
        return None
    return "utf-16-le" if odd > even else "utf-16-be"


def _decode_legacy(data: bytes, origin: str, declared: str | None) -> str:
    # Browsers read a declared Latin-1 as Windows-1252 too.
    if declared and declared.lower() not in ("iso-8859-1", "latin1", "latin-1"):
        try:
            return data.decode(declared)
        except (LookupError, UnicodeError):
            pass
    text = data.decode("cp1252", errors="replace")
    if odd := _NOT_WESTERN.search(text):
        line = text.count("\n", 0, odd.start()) + 1
        raise InputError(
            f"{origin}, line {line}: the encoding is not UTF-8, UTF-16 or Windows-1252 "
            f"(it reads as {text[max(odd.start() - 8, 0) : odd.end() + 8]!r}). Save the file as UTF-8."
        )
    return text


def clean_text(text: str) -> str:
    """Text that UTF-8 and any database can hold, without the differences that no reader can see."""
    if not text.isascii():
        text = _SURROGATES.sub("\ufffd", text).replace("\ufeff", "").replace("\xa0", " ")
        text = unicodedata.normalize("NFC", text)
    text = _COLOUR_CODES.sub("", text.replace("\x00", ""))
    return re.sub(r"\r{1,2}\n|\r", "\n", text) if "\r" in text else text


def label(text: str) -> str:
    """A keyword as it was meant: `Control.` and full-width letters both give `control`."""
    return " ".join(unicodedata.normalize("NFKC", text).replace("\u200b", "").lower().split()).removesuffix(
        "."
    )


def unfenced(text: str) -> str:
    """Data pasted from a chat, without its Markdown fence. Line numbers do not move."""
    fenced = _FENCED.fullmatch(text)
    return fenced[1] + fenced[2] if fenced and "\n```" not in fenced[2] else text


def read_json(path: Path) -> Any:
    return parse_json(unfenced(read_text(path)), path)


def parse_json(text: str, path: Path) -> Any:
    values = parse_json_values(text, path)
    if len(values) > 1:
        raise InputError(
            f"{path}, line {values[1][0]}: a second JSON value starts here. Put the values in one list."
        )
    return values[0][1]


def parse_json_values(text: str, path: Path) -> list[tuple[int, Any]]:
    """Each top-level value with its line: one for a JSON file, one a line for JSON Lines."""
    decoder = json.JSONDecoder(object_pairs_hook=_without_repeated_keys, strict=False)
    values, line, previous, end = [], 1, 0, 0
    while start := _NON_SPACE.search(text, end):
        line += text.count("\n", previous, start.start())
        previous = start.start()
        try:
            value, end = decoder.raw_decode(text, previous)
            values.append((line, _cleaned(value, 0)))
        except json.JSONDecodeError as error:
            raise InputError(
                f"{path}, line {error.lineno}, column {error.colno}: not valid JSON ({error.msg}). JSON has "
                "straight double quotes, closed brackets, no comments and no comma after a last item."
            ) from None
        except RecursionError:
            raise InputError(
                f"{path}, line {line}: JSON is nested more than {limits.MAX_JSON_DEPTH} deep. Flatten it."
            ) from None
        except ValueError as error:
            raise InputError(f"{path}, in the JSON value that starts on line {line}: {error}.") from None
    if not values:
        raise InputError(f"{path} is empty. Check that it was saved.")
    return values


def object_lines(text: str, depth: int) -> list[int]:
    """The line on which each JSON object opens that lies inside `depth` brackets."""
    lines, level, line, previous = [], 0, 1, 0
    for token in _JSON_TOKEN.finditer(text):
        bracket = text[token.start()]
        if bracket == "{" and level == depth:
            line += text.count("\n", previous, token.start())
            previous = token.start()
            lines.append(line)
        level += (bracket in "[{") - (bracket in "]}")
    return lines


def _without_repeated_keys(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    members: dict[str, Any] = {}
    for key, value in pairs:
        if key in members and members[key] != value:
            raise ValueError(f"the key {key!r} has two values. Keep one")
        members[key] = value
    return members


def _cleaned(value: Any, depth: int) -> Any:
    if depth > limits.MAX_JSON_DEPTH:
        raise RecursionError
    if isinstance(value, str):
        return clean_text(value)
    if isinstance(value, list):
        return [_cleaned(item, depth + 1) for item in value]
    if isinstance(value, dict):
        return {clean_text(key): _cleaned(item, depth + 1) for key, item in value.items()}
    return value
