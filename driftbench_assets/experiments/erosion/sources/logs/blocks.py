"""A message's content: its text, calls and results, and the blocks in it that could not be read."""

import re
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any

from driftbench_assets.errors import InputError
from driftbench_assets.experiments.erosion.model import Loss
from driftbench_assets.experiments.erosion.sources.logs.fields import bare_key, lower_keys, objects, parsed
from driftbench_assets.experiments.erosion.sources.logs.formats.bedrock import bedrock_block
from driftbench_assets.experiments.erosion.sources.logs.losses import is_json_about_tools, unread_block

_KINDS = {
    "text": r"(input|output)?text|refusal",
    # By their ending, which takes in `server_tool_use` and `mcp_tool_result`.
    "call": r".*(tooluse|toolcall)|functioncall",
    "result": r".*toolresult",
    "unseen": r"(?!.*call$|tool).*(image|audio|video|file|document|reasoning|thinking|citation|compaction).*"
    r"|(source|data|toolapproval|cachepoint).*|binary|blob|uri|media|searchresult|containerupload|stepstart",
}


@lru_cache(maxsize=1024)
def _kind_of(block_type: str) -> str | None:
    bare = bare_key(block_type)
    return next((kind for kind, pattern in _KINDS.items() if re.fullmatch(pattern, bare)), None)


@dataclass(slots=True)
class Content:
    texts: list[str] = field(default_factory=list)
    calls: list[dict[str, Any]] = field(default_factory=list)
    results: list[dict[str, Any]] = field(default_factory=list)
    lost: list[Loss] = field(default_factory=list)
    """Lost text is given as a reply's, whoever speaks."""

    @property
    def text(self) -> str:
        """What a reader of the chat saw: no thinking, tool calls, tool results or images."""
        return "\n\n".join(filter(None, self.texts))

    def add(self, content: object, where: str) -> "Content":
        if isinstance(content, str | int | float):
            self.texts.append(str(content).strip())
        elif isinstance(content, Loss):
            self.lost.append(content)
        elif isinstance(content, list):
            for block in content:
                self.add(block, where)
        elif content is not None:
            self._add_block(lower_keys(content), where)
        return self

    def _add_block(self, block: dict[str, Any], where: str) -> None:
        block = block if "type" in block else bedrock_block(block) or block
        kind = _kind_of(str(block.get("type", "text")))
        if kind == "text":
            key = next((key for key in ("text", "refusal", "value", "parts") if key in block), None)
            if key is None:
                raise InputError(
                    f'{where}: a content block has no text. Write it as {{"type": "text", "text": "..."}}.'
                )
            self.add(block[key], where)
        elif kind == "call":
            self.calls.append(block)
        elif kind == "result":
            self.results.append(block)
        elif kind and isinstance(block.get("transcript"), str):
            self.add(block["transcript"], where)
        elif kind is None:
            self.add(unread_block(block, str(block["type"])), where)


def blocks_in(content: object, role: str) -> object:
    """A table's cell holds blocks as JSON. Only a call or a result among them shows that they are no text."""
    blocks = parsed(content, "[") if is_json_about_tools(content) else None
    kinds = (_kind_of(str((bedrock_block(block) or block).get("type"))) for block in objects(blocks))
    return blocks if role != "system" and ("result" if role == "user" else "call") in kinds else content


def result_blocks(content: object) -> list[dict[str, Any]] | None:
    """The results in a tool's message, or None where its whole content is one result."""
    if not isinstance(content, list):
        return None
    blocks = [bedrock_block(block) or block for block in map(lower_keys, content)]
    blocks = [block for block in blocks if not str(block.get("type")).startswith("tool-approval")]
    if content and not blocks:
        return []
    # Beside a result, any other block stands for a result that could not be read.
    return blocks if any(map(_is_result, blocks)) else None


def _is_result(block: dict[str, Any]) -> bool:
    return _kind_of(str(block.get("type"))) == "result" or "toolcallid" in block
