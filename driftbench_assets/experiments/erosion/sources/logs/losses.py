"""The signs, inside one message, that a log holds less than was said."""

import json
import re
from collections.abc import Collection
from functools import lru_cache
from typing import Any

from driftbench_assets.experiments.erosion.model import Loss
from driftbench_assets.experiments.erosion.sources.logs.fields import as_text, bare_key, bare_keys, parsed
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
    return (len(text) < 200 and _PLACEHOLDER.fullmatch(text) is not None) or "(litellm_truncated " in text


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
_TOOL_NAMES = frozenset(("tool", "toolname", "function", "functionname"))
_ARGUMENTS = frozenset(("arguments", "args", "toolinput", "toolargs"))
_ABOUT_TOOLS = re.compile(r'\s*[\[{].*?(tool|function|"arg)', re.IGNORECASE | re.DOTALL)


@lru_cache(maxsize=4096)
def names_calls(key: str) -> bool:
    return _CALL_NAME.search(bare_key(key)) is not None


def names_tool(key: str) -> bool:
    return bare_key(key) in _TOOL_NAMES


def is_json_about_tools(value: object) -> bool:
    """A table's cell holds its calls as JSON, which may be cut."""
    return isinstance(value, str) and _ABOUT_TOOLS.match(value) is not None


def tool_called(value: dict[str, Any], under: str = "") -> str | None:
    """The tool's name, if the object looks like a call or its result. `under` is the key that holds it."""
    held = {bare_key(key): item for key, item in value.items() if isinstance(item, str | list | dict)}
    tool = next((held[key] for key in held if key in _TOOL_NAMES and held[key]), None)
    is_action = re.search("tool|action|step", under, re.IGNORECASE) and "description" not in held
    # A model's or an experiment's settings have a name and parameters too, and so has a definition.
    is_listed = under in ("tools", "functions")
    signs = {*_ARGUMENTS} if is_listed else {"input", *_ARGUMENTS}
    signs |= {"params", "output", "result"} if tool or is_action else set()
    signs |= {"parameters"} if is_action and "type" not in bare_keys(held.get("parameters")) else set()
    name, is_definition = tool or held.get("name"), is_listed and "description" in held
    return as_text(name) if name and signs & held.keys() and not is_definition else None


def holds_call(value: object, known: Collection[str] = (), under: str = "", depth: int = 5) -> bool:
    """Whether anything in it looks like a call, other than one of the `known` tools."""
    if is_json_about_tools(value):
        value = parsed(value)
    if isinstance(value, list):
        return depth > 0 and any(holds_call(item, known, under, depth - 1) for item in value)
    if not isinstance(value, dict) or depth <= 0:
        return False
    if name := tool_called(value, under):
        return name not in known
    return _key_of_call(value, known, depth) is not None


def _key_of_call(fields: dict[str, Any], known: Collection[str], depth: int) -> str | None:
    for key, value in fields.items():
        if names_calls(key) and not known:
            # A count or a flag is no call, and neither is a tally of none.
            inner = parsed(value)
            is_cut = isinstance(inner, str) and inner.lstrip().startswith(("[", "{"))
            is_tally = isinstance(inner, dict) and not any(inner.values())
            if is_cut or (isinstance(inner, list | dict) and inner and not is_tally):
                return key
        elif holds_call(value, known, key, depth - 1):
            return key
    return None


def unread_call(fields: dict[str, Any], known: Collection[str] = ()) -> tuple[Loss, ...]:
    """For a message's unread keys. They may repeat its calls that were read, whose tools are `known`."""
    if key := _key_of_call(fields, known, 6):
        return (Loss("call", f"an unread key that looks like a call, {head(key, 40)!r}"),)
    if known:
        return ()
    if tool_called({key: value for key, value in fields.items() if key != "name" and value}):
        return (Loss("call", "a message that names a tool call in a form that is not read"),)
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
