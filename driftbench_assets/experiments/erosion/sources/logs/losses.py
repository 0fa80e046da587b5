"""The signs, inside one message, that a log holds less than was said."""

import json
import re
from functools import lru_cache

from driftbench_assets.experiments.erosion.model import Loss
from driftbench_assets.experiments.erosion.sources.logs.fields import bare_key, parsed
from driftbench_assets.masking import head

PLACEHOLDER = "a placeholder for a whole message"

# As LiteLLM, OpenInference, Langfuse, Logfire and Inspect write them. `[EMAIL]` is a scrubbed word, not one.
_PLACEHOLDER = re.compile(
    r"redacted-by-litellm|(?-i:REDACTED)|attachment://\w+"
    r"|[\[<_*]{1,3}(?:(?:content|message) )?(?:redacted|(?:fully )?masked|scrubbed|filtered|truncated|omitted"
    r"|elided|not serializable)(?: (?:due to|by|object of) [^\]>]{1,80})?[\]>_*]{1,3}",
    re.IGNORECASE,
)


def is_placeholder(text: str) -> bool:
    return _PLACEHOLDER.fullmatch(text) is not None or "(litellm_truncated " in text


_JSON_START = re.compile(r"""\s*"?[\[\s]*\{\s*\\?["']""")
_MESSAGE_KEY = re.compile(
    r"""["'](?:role|parts|content|contents|messages?|choices|candidates|input|output|function|call_id"""
    r"""|tool_?calls?(?:_?id)?)\\?["']\s*:""",
    re.IGNORECASE,
)


def is_cut_json(text: str) -> bool:
    """Whether a text that does not parse began as messages. Prose after a whole JSON value is prose."""
    if not (start := _JSON_START.match(text)) or not ("[" in start[0] or _MESSAGE_KEY.search(text)):
        return False
    try:
        value, _ = json.JSONDecoder(strict=False).raw_decode(text.lstrip())
    except (ValueError, RecursionError):
        return True
    return isinstance(value, str)


_CALL_NAME = re.compile(
    r"(tool|function|fn)s?(call|use|invocation|request|execution)(?!.*(id|count|token|choice|config|mode))"
    r"|^(tool)?calls?$"
)
_NAMES = frozenset(("name", "tool", "toolname", "function", "functionname"))
_ARGUMENTS = frozenset(("arguments", "args", "input", "toolinput", "toolargs", "params"))
_DEFINITIONS = ("tools", "functions")


@lru_cache(maxsize=4096)
def names_calls(key: str) -> bool:
    return _CALL_NAME.search(bare_key(key)) is not None


def holds_call(value: object, depth: int = 5) -> bool:
    """Whether anything in it has a call's key, or a name beside arguments."""
    if isinstance(value, list):
        return depth > 0 and any(holds_call(item, depth - 1) for item in value)
    if not isinstance(value, dict) or depth <= 0:
        return False
    keys = {bare_key(key) for key, item in value.items() if item is not None}
    return bool(keys & _NAMES and keys & _ARGUMENTS) or _key_of_call(value, depth) is not None


def _key_of_call(fields: dict[str, object], depth: int) -> str | None:
    for key, value in fields.items():
        if names_calls(key):
            # A count or a flag is no call. A table's cell holds its calls as JSON.
            if isinstance(inner := parsed(value), list | dict) and inner:
                return key
        elif isinstance(value, list | dict) and key not in _DEFINITIONS and holds_call(value, depth - 1):
            return key
    return None


def unread_call(fields: dict[str, object]) -> tuple[Loss, ...]:
    """For a message in which no call was read."""
    if key := _key_of_call(fields, 6):
        return (Loss("call", f"an unread key that looks like a call, {head(key, 40)!r}"),)
    if (fields.get("finish_reason") or fields.get("stop_reason")) in ("tool_calls", "tool_call", "tool_use"):
        return (Loss("call", "a reply that stopped for a call that it does not hold"),)
    return ()


def unread_block(block: dict[str, object], kind: str) -> Loss | None:
    """For a block or an item of an unknown type. None where it holds nothing."""
    held = {bare_key(key) for key, value in block.items() if value and isinstance(value, str | list | dict)}
    held -= {"type", "partkind", "id", "status", "state"}
    shown = repr(head(kind, 40))
    if holds_call(block) or (re.search(r"call|tool.?use", kind, re.IGNORECASE) and "output" not in kind):
        return Loss("call", f"an unread block that looks like a call, {shown}")
    if held & {"callid", "toolcallid", "tooluseid"} or (held and re.search("tool|function", kind)):
        return Loss("any", f"an unread block that looks like a call or its result, {shown}")
    return Loss("reply", f"an unread block that may hold text, {shown}") if held else None
