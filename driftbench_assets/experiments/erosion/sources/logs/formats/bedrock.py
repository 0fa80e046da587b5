"""Amazon Bedrock's Converse API, whose blocks have no `type`: their one key says what they are."""

from typing import Any

from driftbench_assets.experiments.erosion.sources.logs.fields import bare_key, objects

_UNSEEN = ("image", "document", "video", "audio", "reasoningcontent", "cachepoint", "searchresult")
_SETTINGS = ("tooladdition", "toolremoval")


def bedrock_block(block: dict[str, Any]) -> dict[str, Any] | None:
    """In Anthropic's form. None for plain text, which needs no change, and for another format's block."""
    for key, inner in block.items():
        if not isinstance(inner, dict):
            continue
        kind = bare_key(key)
        if kind == "tooluse":
            return inner | {"type": "tool_use"}
        if kind == "toolresult":
            parts = [_result_part(part) for part in objects(inner.get("content"))]
            return inner | {"type": "tool_result"} | ({"content": _one_or_all(parts)} if parts else {})
        if kind == "guardcontent":
            return {"type": "text", "text": inner.get("text")}
        if kind == "citationscontent":
            return {"type": "text", "text": inner.get("content")}
        if kind in (*_UNSEEN, *_SETTINGS) and "text" not in block:
            return {"type": "text", "text": None}
    return None


def _result_part(part: dict[str, Any]) -> object:
    return part | {"type": "text"} if "text" in part else part.get("json", part)


def _one_or_all(parts: list[object]) -> object:
    is_text = isinstance(parts[0], dict) and parts[0].get("type") == "text"
    return parts[0] if len(parts) == 1 and not is_text else parts
