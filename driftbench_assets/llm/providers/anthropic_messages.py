"""A history and its tools in the form of Anthropic's Messages API."""

from driftbench_assets.errors import InputError
from driftbench_assets.llm.providers import tool_history
from driftbench_assets.llm.types import Json, Message, Request

_SERVICE = "Anthropic's API"
_ANY_SERVER = tool_history.Rules(_SERVICE, paired=True, object_arguments=True)
_CLAUDE = tool_history.Rules(_SERVICE, True, True, "[a-zA-Z0-9_-]{1,128}", "(?s).{1,200}")


def check_ending(request: Request) -> None:
    tool_history.check_not_empty(_SERVICE, request, system_suffices=False)
    tool_history.check_not_continued(_SERVICE, request)
    for message in reversed(request.messages):
        if message.role == "assistant":
            break
        if message.role == "tool" or message.content.strip():
            return
    why = "it is blank, so there is nothing to answer"
    raise tool_history.refusal(_SERVICE, request, len(request.messages) - 1, why)


def tool_fields(request: Request, is_claude: bool) -> Json:
    rules = _CLAUDE if is_claude else _ANY_SERVER
    tools = [_tool(tool, is_claude) for tool in tool_history.definitions(request, rules)]
    turns: list[Json] = []
    for message in tool_history.arranged(request, rules):
        role = "assistant" if message.role == "assistant" else "user"
        if turns and turns[-1]["role"] == role:
            turns[-1]["content"] += _blocks(message)
        elif blocks := _blocks(message):
            turns.append({"role": role, "content": blocks})
    return {"messages": turns} | ({"tools": tools} if tools else {})


def without_blanks(body: Json) -> Json:
    """The API refuses a blank message, and itself joins the neighbours of one that is left out."""
    kept = [each for each in body["messages"] if isinstance(each["content"], list) or each["content"].strip()]
    return body | {"messages": kept}


def with_history_cached(messages: list[Json], control: Json) -> list[Json]:
    """The automatic cache entry ends with the last message, which branches of one chat do not share."""
    if len(messages) < 2:
        return messages
    *earlier, last_reply, question = messages
    content = last_reply["content"]
    *blocks, last = content if isinstance(content, list) else [{"type": "text", "text": content}]
    return [*earlier, last_reply | {"content": [*blocks, last | {"cache_control": control}]}, question]


def _tool(definition: Json, is_claude: bool) -> Json:
    schema = definition.pop("parameters")
    if is_claude and (schema["type"] != "object" or schema.keys() & {"oneOf", "allOf", "anyOf"}):
        raise InputError(
            f"{_SERVICE} cannot take the tool {definition['name']!r}: its parameters must be an object, "
            "with no oneOf, allOf or anyOf at the top level."
        )
    return definition | {"input_schema": schema}


def _blocks(message: Message) -> list[Json]:
    has_text = bool(message.content.strip())
    if message.role == "tool":
        result = {"type": "tool_result", "tool_use_id": message.tool_call_id}
        return [result | {"content": message.content} if has_text else result]
    calls: list[Json] = [
        {
            "type": "tool_use",
            "id": call.id,
            "name": call.name,
            "input": tool_history.as_object(call.arguments),
        }
        for call in message.tool_calls
    ]
    return [{"type": "text", "text": message.content}, *calls] if has_text else calls
