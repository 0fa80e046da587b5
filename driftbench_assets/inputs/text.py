"""Text and JSON files, in the encodings that editors and spreadsheets write."""

import json
import re
import unicodedata
from contextlib import suppress
from pathlib import Path
from typing import Any

from driftbench_assets.errors import InputError
from driftbench_assets.inputs import limits

_CONTROLS = re.compile("[\x00-\x08\x0e-\x19\x1c-\x1f]")
_SURROGATES = re.compile("[\ud800-\udfff]")
_COLOUR_CODES = re.compile(r"\x1b\[[0-9;]*m")
_FENCED = re.compile(r"(\s*)```\w* *(\n.*\n)```\s*", re.DOTALL)
_LIST_OF_OBJECTS = re.compile(r"\[\s*(?=\{)")
_COMMA = re.compile(r"\s*,\s*")
_NON_SPACE = re.compile(r"[^\s\ufeff]")


def read_text(path: Path) -> str:
    """The file's text, the same whatever its encoding and line endings."""
    limits.check_file(path)
    return decode(path.read_bytes(), str(path))


def decode(data: bytes, origin: str, declared: str | None = None) -> str:
    """`declared` is the encoding that a page names, which may be an older one such as Latin-2."""
    import chardet

    era = chardet.EncodingEra.ALL if declared else chardet.EncodingEra.MODERN_WEB
    latin1 = declared in ("iso-8859-1", "latin1", "latin-1")  # Browsers read it as Windows-1252.
    found = chardet.detect(data, encoding_era=era, max_bytes=limits.MAX_FILE_BYTES, prefer_superset=latin1)
    refusal = InputError(f"{origin} holds binary data or damaged text. Save it as plain text (UTF-8).")
    try:
        # chardet names no encoding for text that starts like a binary format, as "BMI" does like a bitmap.
        text = data.decode(found["encoding"] or "utf-8")
    except UnicodeDecodeError:
        raise refusal from None
    text = _COLOUR_CODES.sub("", text).rstrip("\x00\x1a")  # Padding, and the end-of-file mark of DOS tools.
    if len(_CONTROLS.findall(text[:100_000])) > min(len(text), 100_000) / 50:
        raise refusal
    return clean_text(text)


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


def object_lines(text: str) -> list[int]:
    """The line on which each item starts, in the first list of objects of a JSON text."""
    decoder = json.JSONDecoder(strict=False)
    lines, line, previous = [], 1, 0
    before = _LIST_OF_OBJECTS.search(text)
    with suppress(ValueError):  # The bracket was inside a string.
        while before:
            line += text.count("\n", previous, before.end())
            previous = before.end()
            lines.append(line)
            before = _COMMA.match(text, decoder.raw_decode(text, previous)[1])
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
