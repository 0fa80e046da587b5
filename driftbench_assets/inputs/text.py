"""Text, JSON and YAML files, in UTF-8, UTF-16 or UTF-32."""

import codecs
import json
import re
import unicodedata
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import lru_cache
from itertools import chain
from pathlib import Path
from typing import Any

import jiter
import yaml

from driftbench_assets.errors import InputError
from driftbench_assets.inputs import limits

# No code page is a candidate: one broken byte would make a whole UTF-8 file read as Windows-1252.
# ISO-2022-JP has only ASCII's bytes, so it would otherwise pass for UTF-8.
TEXT_ENCODINGS = (
    *("ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "utf-32-le", "utf-32-be"),
    "iso-2022-jp",
)
_SAMPLE = 100_000
_END_OF_FILE = "\x1a"  # DOS's mark.
_CONTROLS = re.compile("[\x01-\x08\x0e-\x19\x1c-\x1f]")
_SURROGATES = re.compile("[\ud800-\udfff]")
_COLOUR_CODES = re.compile(r"\x1b\[[0-9;]*m")
_FENCED = re.compile(r"(\s*)```\w* *(\n.*\n)```\s*", re.DOTALL)
_LIST_OF_OBJECTS = re.compile(r"\[\s*(?=\{)")
_COMMA = re.compile(r"\s*,\s*")
_TOKEN = re.compile(r"[\w.+\\-]*")
_NON_SPACE = re.compile(r"[^\s\ufeff]")


class EmptyFileError(InputError):
    """A file with no record in it, which among the files of a log is only a new one."""


def read_text(path: Path, encodings: Sequence[str] = TEXT_ENCODINGS) -> str:
    """The file's text, the same whatever its encoding and line endings."""
    data = limits.read_bytes(path)
    text = clean_text(_decoded(data, _encoding(data, encodings), path)).rstrip(_END_OF_FILE)
    _check_is_text(text[:_SAMPLE], path)
    return text


def read_prose(path: Path) -> str:
    if text := read_text(path).strip():
        return text
    raise InputError(f"{path} is empty. Write the text in it, or leave its key out of the study.")


def read_lines(path: Path, limit: int, part: bytes | None = None) -> Iterator[str]:
    """The same text a line at a time, of a file that may be large or compressed, or of a `part` of one."""
    rest: list[str] = []
    line, cut = 1, None
    chunks = limits.read_chunks(path, limit) if part is None else iter([part])
    sample = next(chunks, b"")
    # Decoding is strict, so the start need only tell UTF-8 from UTF-16 and UTF-32.
    encoding = _encoding(sample[:_SAMPLE], TEXT_ENCODINGS).replace("ascii", "utf-8")
    decoder = codecs.getincrementaldecoder(encoding)()
    try:
        for chunk in chain([sample], chunks):
            text = decoder.decode(chunk)
            if chunk is sample:
                _check_is_text(clean_text(text[:_SAMPLE]).rstrip(_END_OF_FILE), path)
            *ended, started = text.split("\n")
            for end in ended:
                yield (whole := clean_text("".join([*rest, end, "\n"])))
                line, rest = line + whole.count("\n"), []
            rest.append(started)
        decoder.decode(b"", final=True)
    except limits.CutFileError as error:
        cut = error
    except UnicodeDecodeError as error:
        cause = _undecodable(error, encoding, path, line, "".join(rest))
        if error.reason not in ("unexpected end of data", "truncated data"):
            raise InputError(cause) from None
        cut = limits.CutFileError(cause)
    if last := clean_text("".join(rest)).rstrip(_END_OF_FILE):
        yield last
    if cut:
        raise cut


def _encoding(data: bytes, encodings: Sequence[str]) -> str:
    import chardet

    found = chardet.detect(
        data, include_encodings=encodings, no_match_encoding="utf-8", max_bytes=limits.MAX_LOG_BYTES
    )
    # chardet names no encoding for text that starts like a binary format, as "BMI" does like a bitmap.
    return found["encoding"] or "utf-8"


def _decoded(data: bytes, encoding: str, path: Path) -> str:
    try:
        return data.decode(encoding)
    except UnicodeDecodeError as error:
        raise InputError(_undecodable(error, encoding, path)) from None


def _undecodable(error: UnicodeDecodeError, encoding: str, path: Path, line: int = 1, start: str = "") -> str:
    """The bytes that were being decoded follow `start`, on `line`."""
    before = clean_text(start + error.object[: error.start].decode(encoding, "replace"))
    line, words = line + before.count("\n"), before.rpartition("\n")[2]
    return (
        f"{path}, line {line}: character {len(words) + 1} is not {error.encoding.upper()} (byte "
        f"0x{error.object[error.start]:02X}). If it is damaged, retype it. If the file is in another "
        'encoding, such as Windows-1252, save it as UTF-8: in Excel, as "CSV UTF-8".'
    )


def _check_is_text(sample: str, path: Path) -> None:
    if len(_CONTROLS.findall(sample)) > len(sample) / 50:
        raise InputError(f"{path} holds binary data or damaged text. Save it as plain text (UTF-8).")


def clean_text(text: str) -> str:
    """Text that UTF-8 and any database can hold, without the differences that no reader can see."""
    if not text.isascii():
        text = _SURROGATES.sub("\ufffd", text).replace("\ufeff", "").replace("\xa0", " ")
        text = unicodedata.normalize("NFC", text)
    if "\x00" in text or "\x1b" in text:
        text = _COLOUR_CODES.sub("", text.replace("\x00", ""))
    return re.sub(r"\r{1,2}\n|\r", "\n", text) if "\r" in text else text


# A file has few keys, each many times over.
_clean_key = lru_cache(maxsize=1024)(clean_text)


def label(text: str) -> str:
    """A keyword as it was meant: `Control.` and full-width letters both give `control`."""
    words = unicodedata.normalize("NFKC", text).replace("\u200b", "").lower().split()
    return " ".join(words).removesuffix(".")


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


def json_values(lines: Iterator[str], path: Path) -> Iterator[tuple[int, Any]]:
    """As `parse_json_values`, but holding one line at a time for as long as each is a whole value."""
    line, is_empty = 1, True
    for text in lines:
        if _NON_SPACE.search(text):
            try:
                values = _plain_line(text, line) or parse_json_values(text, path, line)
            except InputError as error:
                is_document = is_empty and (limits.format_suffix(path) == ".json" or text[0] != "{")
                if not is_document and _is_unfinished(text):
                    raise limits.CutFileError(str(error)) from None
                values = parse_json_values(unfenced(text + "".join(lines)), path, line)
            is_empty = False
            yield from values
        line += text.count("\n")
    if is_empty:
        raise EmptyFileError(f"{path} is empty. Check that it was saved.")


def _plain_line(text: str, line: int) -> list[tuple[int, Any]]:
    """A shortcut for nearly every line of a long log: one strictly valid value."""
    try:
        value = jiter.from_json(text.encode(), catch_duplicate_keys=True)
    except ValueError:
        return []
    return [(line, clean_value(value) if "\\u" in text or "\\r" in text else value)]


def _is_unfinished(line: str) -> bool:
    """Whether it has no line end, and more text could make it an object or a list."""
    if "\n" in line or not line.lstrip().startswith(("{", "[")):
        return False
    try:
        json.JSONDecoder(strict=False).raw_decode(line.lstrip())
    except json.JSONDecodeError as error:
        return error.msg.startswith("Unterminated") or bool(_TOKEN.fullmatch(error.doc, error.pos))
    except (ValueError, RecursionError):
        pass
    return False


def parse_json_values(text: str, path: Path, first_line: int = 1) -> list[tuple[int, Any]]:
    """Each top-level value with its line: one for a JSON file, one a line for JSON Lines."""
    decoder = json.JSONDecoder(object_pairs_hook=_without_repeated_keys, strict=False)
    values, line, previous, end = [], first_line, 0, 0
    while start := _NON_SPACE.search(text, end):
        line += text.count("\n", previous, start.start())
        previous = start.start()
        try:
            value, end = decoder.raw_decode(text, previous)
            values.append((line, clean_value(value)))
        except json.JSONDecodeError as error:
            raise InputError(
                f"{path}, line {first_line + error.lineno - 1}, column {error.colno}: not valid JSON "
                f"({error.msg}). JSON has "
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
    if len(members := dict(pairs)) == len(pairs):
        return members
    members = {}
    for key, value in pairs:
        if key in members and members[key] != value:
            raise ValueError(f"the key {key!r} has two values. Keep one")
        members[key] = value
    return members


def clean_value(value: Any, depth: int = 0) -> Any:
    """A JSON value with clean text throughout, since escapes can bring in what the file itself lacks."""
    if depth > limits.MAX_JSON_DEPTH:
        raise RecursionError
    if isinstance(value, str):
        return clean_text(value)
    if isinstance(value, list):
        return [clean_value(item, depth + 1) for item in value]
    if isinstance(value, dict):
        return {_clean_key(key): clean_value(item, depth + 1) for key, item in value.items()}
    return value


# Only JSON's own spellings are anything but text. PyYAML would read `no` as false, and `10:30` as 630.
_NOT_TEXT = {
    "null": "~|null|Null|NULL|",
    "bool": "true|True|TRUE|false|False|FALSE",
    "int": r"-?(0|[1-9]\d*)",
    "float": r"-?(0|[1-9]\d*)(\.\d+)?([eE][-+]?\d+)?",
    "merge": "<<",
}


class _JsonLoader(yaml.SafeLoader):
    yaml_implicit_resolvers: Any = {  # noqa: RUF012
        None: [(f"tag:yaml.org,2002:{tag}", re.compile(rf"({form})\Z")) for tag, form in _NOT_TEXT.items()]
    }

    def compose_mapping_node(self, anchor: Any) -> yaml.MappingNode:
        node = super().compose_mapping_node(anchor)
        keys = [key.value for key, _ in node.value]
        for position, (key, _) in enumerate(node.value):
            if key.value in keys[:position]:
                raise yaml.MarkedYAMLError(
                    problem=f"the key {key.value!r} is repeated", problem_mark=key.start_mark
                )
        return node


def read_yaml(path: Path) -> Any:
    """The JSON value that the file stands for."""
    try:
        return parse_json(json.dumps(yaml.load(unfenced(read_text(path)), _JsonLoader)), path)
    except (yaml.YAMLError, TypeError, ValueError, RecursionError) as error:
        raise InputError(f"{path} cannot be read as YAML: {error}") from None
