"""What a span's attributes mean, by the conventions of OpenTelemetry, OpenInference and Langfuse."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from driftbench_assets.experiments.erosion.model import Loss
from driftbench_assets.experiments.erosion.sources.logs.fields import as_text, objects, parsed, plain_values
from driftbench_assets.experiments.erosion.sources.logs.formats import langfuse
from driftbench_assets.experiments.erosion.sources.logs.formats.langsmith import first_generation
from driftbench_assets.experiments.erosion.sources.logs.formats.message_forms import otel_block
from driftbench_assets.experiments.erosion.sources.logs.spans import Kind, Span
from driftbench_assets.experiments.erosion.sources.logs.tools import definitions_in

_CONTENT = (
    *("gen_ai.prompt", "gen_ai.completion", "gen_ai.input", "gen_ai.output", "gen_ai.system_", "gcp."),
    *("llm.input_messages", "llm.output_messages", "llm.prompt", "llm.tools", "input.", "output."),
    *("langfuse.observation.input", "langfuse.observation.output", "langfuse.trace.input"),
    *("langfuse.trace.output", "pydantic_ai.all_messages", "final_result"),
)
_GAP = Loss("any", "a gap among a span's numbered messages")


def with_meaning(span: Span, own: dict[str, Any]) -> Span:
    """`span` has its place in the trace. This adds its kind and what it holds."""
    found = _from_gen_ai(span, own)
    if not found.has_messages and not (found.kind == "tool" and found.input):
        if "openinference.span.kind" in own or any(key.startswith("llm.input_messages") for key in own):
            found = _from_openinference(span, own)
        elif "langfuse.observation.type" in own:
            found = _from_langfuse(span, own)
    if not found.has_messages:
        return found
    fields = {key: value for key, value in own.items() if not key.startswith(_CONTENT)}
    return replace(found, fields=plain_values(fields), tools=found.tools or definitions_in(fields))


def _from_gen_ai(span: Span, own: dict[str, Any]) -> Span:
    operation = str(own.get("gen_ai.operation.name"))
    if operation == "embeddings" or own.get("llm.request.type") == "embedding":
        return span
    system = parsed(own.get("gen_ai.system_instructions"))
    system = [otel_block(part) for part in system] if isinstance(system, list) else system
    asked = own.get("gen_ai.input.messages") or _older(own, "gen_ai.prompt", "user")
    asked = asked or parsed(own.get("gcp.vertex.agent.llm_request"))
    answered = parsed(own.get("gen_ai.output.messages")) or _older(own, "gen_ai.completion", "assistant")
    answered = answered or parsed(own.get("gcp.vertex.agent.llm_response"))
    name, call_id = own.get("gen_ai.tool.name"), own.get("gen_ai.tool.call.id")
    name = name or (call_id and own.get("tool_name"))  # As Claude Code writes it.
    if name == "(merged tools)":  # Google's agent kit sums up parallel calls in a further span.
        return span
    if operation == "execute_tool" or (name and not (asked or answered)):
        arguments, result = own.get("gen_ai.tool.call.arguments"), own.get("gen_ai.tool.call.result")
        name = as_text(name) or span.name
        return replace(span, kind="tool", name=name, input=arguments, output=result, call_id=call_id)
    kind: Kind = "model"
    if "agent" in operation or "workflow" in operation:
        kind, answered = "root", answered or own.get("final_result")  # The last is pydantic-ai's.
    elif not (asked or answered or operation in ("chat", "text_completion", "generate_content")):
        return span
    elif isinstance(answered, list):
        answered = answered[:1]  # The others are further candidates for the same reply.
    return replace(
        span,
        kind=kind,
        input=asked or None,
        output=answered or None,
        system=system and {"role": "system", "content": system},
        lost=span.lost + _gaps(own, "gen_ai.prompt"),
        response=own.get("gen_ai.response.id"),
    )


def _older(attributes: dict[str, Any], prefix: str, role: str) -> Any:
    """The older form, with a key for each value: `gen_ai.prompt.0.tool_calls.1.name`."""
    items = _items(attributes, prefix)
    for item in items:
        item["tool_calls"] = _calls(item, "") or item.get("tool_calls")
        if "function_call.name" in item:
            item["function_call"] = {
                key: item.pop(f"function_call.{key}", None) for key in ("name", "arguments")
            }
        blocks = parsed(item.get("content"), "[")
        if any(part.get("type") in ("text", "tool_use", "tool_result") for part in objects(blocks)):
            item["content"] = blocks
    return [{"role": role} | item for item in items] or attributes.get(prefix)


def _calls(message: dict[str, Any], start: str) -> list[dict[str, Any]]:
    """Takes the numbered calls out of a message."""
    calls = _items(message, "tool_calls")
    for key in [key for key in message if key.startswith("tool_calls.")]:
        del message[key]
    return [{k.removeprefix(start).removeprefix("function."): v for k, v in call.items()} for call in calls]


def _numbered(attributes: dict[str, Any], prefix: str) -> dict[int, dict[str, Any]]:
    items: defaultdict[int, dict[str, Any]] = defaultdict(dict)
    for key, value in attributes.items():
        if key.startswith(prefix):
            number, _, name = key.removeprefix(f"{prefix}.").partition(".")
            if number.isdecimal() and len(number) < 10:
                items[int(number)][name] = value
    return items


def _items(attributes: dict[str, Any], prefix: str) -> list[dict[str, Any]]:
    return [item for _, item in sorted(_numbered(attributes, prefix).items())]


def _gaps(attributes: dict[str, Any], prefix: str) -> tuple[Loss, ...]:
    """An SDK drops attributes past its limit, and not every exporter says so."""
    numbers = _numbered(attributes, prefix)
    return (_GAP,) if numbers and len(numbers) <= max(numbers) - min(*numbers, 1) else ()


def _from_openinference(span: Span, own: dict[str, Any]) -> Span:
    kind = str(own.get("openinference.span.kind", "LLM")).upper()
    span = replace(span, input=own.get("input.value"), output=own.get("output.value"))
    if kind == "TOOL" and not span.name.startswith("handoff"):  # A handoff is a call under another name.
        name = as_text(own.get("tool.name")) or span.name
        return replace(span, kind="tool", name=name, call_id=own.get("tool.id") or own.get("tool_call.id"))
    if kind != "LLM":
        return replace(
            span, kind="root" if kind == "AGENT" or (kind == "CHAIN" and not span.parent) else "other"
        )
    asked, answered = ([*map(_message, _items(own, f"llm.{side}_messages"))] for side in ("input", "output"))
    response = objects(parsed(span.output), {})[0]
    return replace(
        span,
        kind="model",
        input=asked or span.input,
        output=answered or first_generation(span.output),
        tools=[parsed(tool.get("tool.json_schema")) for tool in _items(own, "llm.tools")],
        lost=span.lost + (_gaps(own, "llm.input_messages") if all(asked + answered) else (_GAP,)),
        response=response.get("id"),
        previous=response.get("previous_response_id"),
    )


def _message(item: dict[str, Any]) -> dict[str, Any]:
    """Empty if its role was dropped."""
    if "message.role" not in item:
        return {}
    message = {key.removeprefix("message."): value for key, value in item.items()}
    calls = _calls(message, "tool_call.")
    if name := message.pop("function_call_name", None):
        calls.append({"name": name, "arguments": message.pop("function_call_arguments_json", None)})
    parts = [
        part for part in _items(message, "contents") if part.get("message_content.type") in ("text", None)
    ]
    blocks = [{"type": "text", "text": part.get("message_content.text")} for part in parts]
    rest = {key: value for key, value in message.items() if not key.startswith("contents.")}
    return rest | {"content": message.get("content") or blocks or None, "tool_calls": calls}


def _from_langfuse(span: Span, own: dict[str, Any]) -> Span:
    is_root = not span.parent or own.get("langfuse.internal.is_app_root")
    kind = langfuse.KINDS.get(str(own["langfuse.observation.type"]).upper(), "root" if is_root else "other")
    request, response = own.get("langfuse.observation.input"), own.get("langfuse.observation.output")
    return replace(span, kind=kind, input=request, output=response)


def flattened(value: object, path: str = "") -> Iterator[tuple[str, Any]]:
    """Phoenix gives OpenInference's attributes back as nested objects and lists."""
    if path in ("llm.input_messages", "llm.output_messages", "llm.tools"):
        value = parsed(value)
    is_whole = path.endswith((".value", ".arguments", ".json_schema", ".content"))
    is_ours = path.partition(".")[0] in (
        "",
        "llm",
        "input",
        "output",
        "openinference",
        "session",
        "user",
        "tool",
    )
    if is_ours and not is_whole and isinstance(value, dict | list):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from flattened(item, f"{path}.{key}" if path else str(key))
    elif value is not None:
        yield path, value
