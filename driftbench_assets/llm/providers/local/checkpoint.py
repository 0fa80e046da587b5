"""A model's tokenizer, chat template and `<tool_call>` blocks: all that needs no weights and no torch."""

import hashlib
import json
import logging
import re
import threading
import warnings
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path
from typing import Any, TypeVar

from driftbench_assets.errors import InputError
from driftbench_assets.llm.providers.wire import tool_use
from driftbench_assets.llm.types import Json, ToolUse
from driftbench_assets.study.settings import Model

CONTEXT_KEYS = ("max_position_embeddings", "n_positions", "max_seq_len", "seq_length", "model_max_length")
NO_LIMIT = 10**9  # Tokenizers with no limit declare 1e30.

_one_at_a_time = threading.Lock()  # Fast tokenizers are not thread-safe.
Loaded = TypeVar("Loaded")


@dataclass(frozen=True)
class Checkpoint:
    id: str
    folder: Path
    commit: str | None
    tokenizer: Any
    context_tokens: int | None
    weights: str | None
    """The `weights_mark` of a folder of the user's own."""

    @property
    def served_model(self) -> str:
        return f"{self.id}@{self.commit}" if self.commit else self.id

    def encode(self, messages: list[Json], tools: list[Json] | None = None) -> tuple[int, ...]:
        from jinja2 import TemplateError

        if tools or any("tool_calls" in each or each["role"] == "tool" for each in messages):
            self._check_takes_tools()
        # Tokenizers reject lone surrogates, which JSON can carry.
        messages, tools = json.loads(
            json.dumps([messages, tools], ensure_ascii=False).encode(errors="replace")
        )
        try:
            with _one_at_a_time:
                ids = self.tokenizer.apply_chat_template(
                    messages,
                    tools=tools,
                    add_generation_prompt=True,
                    return_dict=False,
                    sanitize_control_tokens=True,
                )
        except TemplateError as error:
            raise InputError(
                f"The chat template of {self.id} rejects this chat: {error}. "
                "Use another model, or drop the arm that sends such chats."
            ) from error
        if messages[0]["role"] == "system" and not self._keeps_system_prompt:
            raise InputError(
                f"The chat template of {self.id} leaves out the system prompt. "
                "Use another model, or drop the `system` arm."
            )
        if any(each["role"] == "system" for each in messages[1:]) and not self._keeps_later_system:
            raise InputError(
                f"The chat template of {self.id} moves or leaves out a system message within a chat. "
                "Use another model, or send that text as part of a user's message."
            )
        return tuple(ids)

    def _check_takes_tools(self) -> None:
        if not self._takes_tools:
            raise InputError(
                f"The chat template of {self.id} has no place for tools and their results, or does not "
                "write calls as JSON in <tool_call> tags. Use a model whose template does, such as "
                "ibm-granite/granite-4.0-350m, or serve this one with Ollama or vLLM."
            )

    @cached_property
    def _takes_tools(self) -> bool:
        """Whether a tool, a call and a result all reach the prompt, with the call in a form that is read."""
        from jinja2 import TemplateError

        parameters = {"type": "object", "properties": {}}
        tool = {"name": "probe", "description": "TOOL-PROBE", "parameters": parameters}
        call = {"id": "call00001", "type": "function", "function": {"name": "probe", "arguments": {"n": 1}}}
        chat = [
            {"role": "user", "content": "Hello"},
            {"role": "assistant", "content": "", "tool_calls": [call]},
            {"role": "tool", "content": "RESULT-PROBE", "tool_call_id": call["id"], "name": "probe"},
        ]
        try:
            with _one_at_a_time:
                ids = self.tokenizer.apply_chat_template(
                    chat, tools=[{"type": "function", "function": tool}], return_dict=False
                )
        except (TemplateError, TypeError):
            return False
        text = self.decode(tuple(ids))
        is_read = any(each.name == "probe" for each in split_calls(text)[1])
        return is_read and "TOOL-PROBE" in text and "RESULT-PROBE" in text

    @cached_property
    def _keeps_system_prompt(self) -> bool:
        chat = [{"role": "system", "content": "SYSTEM-PROBE"}, {"role": "user", "content": "Hello"}]
        return "SYSTEM-PROBE" in self.tokenizer.apply_chat_template(chat, tokenize=False)

    @cached_property
    def _keeps_later_system(self) -> bool:
        roles = "user", "assistant", "system", "user"
        chat = [{"role": role, "content": f"PROBE-{place}"} for place, role in enumerate(roles)]
        text: str = self.tokenizer.apply_chat_template(chat, tokenize=False)
        return text.find("PROBE-1") < text.find("PROBE-2") < text.find("PROBE-3")

    def decode(self, tokens: tuple[int, ...]) -> str:
        with _one_at_a_time:
            return str(
                self.tokenizer.decode(tokens, skip_special_tokens=True, clean_up_tokenization_spaces=False)
            )


def load(model_id: str) -> Checkpoint:
    with _one_at_a_time:
        return _load(model_id)


def weights_mark(folder: Path) -> str | None:
    """Tells one checkpoint from another by 256 samples of each file, since reading them whole is slow."""
    files = sorted([*folder.glob("*.safetensors"), *folder.glob("pytorch_model*.bin")])
    mark = hashlib.sha256()
    for path in files:
        size = path.stat().st_size
        with path.open("rb") as file:
            for start in range(0, size, max(size // 256, 4096)):
                file.seek(start)
                mark.update(file.read(4096))
    return mark.hexdigest()[:16] if files else None


def context_tokens(model: Model) -> int:
    """The model's own limit, or the study's if that is lower."""
    limits = [limit for limit in (load(model.id).context_tokens, model.context_tokens) if limit]
    if not limits:
        raise InputError(f"{model.id} does not declare its context length. Set `context_tokens` for it.")
    return min(limits)


def from_disk_or_hub(model_id: str, read: Callable[[bool], Loaded]) -> Loaded:
    """Calls `read(local_files_only)`, so that the network is used only for what is not on disk."""
    with warnings.catch_warnings(action="ignore"):
        # The hub, its HTTP client and each file format raise their own types.
        with suppress(Exception):
            return read(True)
        try:
            return read(False)
        except InputError:
            raise
        except Exception as error:
            reason = str(error).strip().partition("\n")[0]
            raise InputError(
                f"Cannot load the local model {model_id!r}: {reason}\n"
                "Give the Hugging Face id or the folder of a chat model. The first use of an id needs "
                "the network, and a gated model needs HF_TOKEN."
            ) from error


@cache
def _load(model_id: str) -> Checkpoint:
    import transformers
    from huggingface_hub.utils.tqdm import disable_progress_bars

    for library in ("transformers", "huggingface_hub"):
        logging.getLogger(library).setLevel(logging.ERROR)
    with warnings.catch_warnings(action="ignore"):
        transformers.logging.disable_progress_bar()  # type: ignore[no-untyped-call]
        disable_progress_bars()
    return from_disk_or_hub(model_id, lambda offline: _read(model_id, offline))


def _read(model_id: str, offline: bool) -> Checkpoint:
    from huggingface_hub import hf_hub_download, try_to_load_from_cache
    from transformers import PreTrainedTokenizerFast

    folder, commit = Path(model_id).expanduser(), None
    if not folder.is_dir():
        # Given an id, the hub's client can use the network even with `local_files_only`.
        found = (try_to_load_from_cache if offline else hf_hub_download)(model_id, "config.json")
        if not isinstance(found, str):
            raise FileNotFoundError(model_id)
        folder = Path(found).parent
        commit = folder.name
    source = model_id if commit and not offline else str(folder)
    config = json.loads((folder / "config.json").read_text(encoding="utf-8"))
    # AutoTokenizer rebuilds some tokenizers from their class and loses rules, such as SmolLM2's for digits.
    tokenizer = PreTrainedTokenizerFast.from_pretrained(
        source, revision=commit or "main", local_files_only=offline
    )
    if not tokenizer.chat_template:
        raise InputError(f"{model_id} has no chat template. Use an instruction-tuned model.")
    settings = {"model_max_length": tokenizer.model_max_length, **config, **config.get("text_config", {})}
    limits = (settings.get(key) for key in CONTEXT_KEYS)
    limit = next((limit for limit in limits if isinstance(limit, int) and 0 < limit < NO_LIMIT), None)
    return Checkpoint(model_id, folder, commit, tokenizer, limit, None if commit else weights_mark(folder))


_OPENING, _CLOSING = "<tool_call>", "</tool_call>"
_END = re.compile(rf"\s*(?:{_CLOSING}|(?={_OPENING})|\Z)")
_BROKEN = re.compile(
    rf'\{{\s*"name"\s*:\s*"([^"]+)"\s*,?\s*(?:"arguments"\s*:\s*)?(.*?)(?:\}}?\s*{_CLOSING}|(?={_OPENING})|\Z)',
    re.DOTALL,
)


def split_calls(text: str) -> tuple[str, list[ToolUse]]:
    """The text outside the calls, and the calls. A block that names no tool stays text."""
    outside: list[str] = []
    calls: list[ToolUse] = []
    done = 0
    for opening in re.finditer(rf"{_OPENING}\s*", text):
        if opening.start() >= done and (found := _call_at(text, opening.end())):
            name, arguments, end = found
            outside.append(text[done : opening.start()])
            calls.append(tool_use(len(calls), None, name, arguments))
            done = end
    if not calls:
        return text, []
    return "\n".join(filter(None, map(str.strip, [*outside, text[done:]]))), calls


def _call_at(text: str, start: int) -> tuple[str, object, int] | None:
    """Arguments that are broken or cut off are kept as they came, as a hosted API would give them."""
    try:
        value, end = json.JSONDecoder().raw_decode(text, start)
        if isinstance(value["name"], str) and (closed := _END.match(text, end)):
            return value["name"], value.get("arguments", value.get("parameters")), closed.end()
    except (ValueError, LookupError, TypeError, RecursionError):
        pass
    broken = _BROKEN.match(text, start)
    return (broken[1], broken[2], broken.end()) if broken else None
