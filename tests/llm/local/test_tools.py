"""Tools through a chat template, and the calls in what a local model writes."""

import pytest

from driftbench_assets.errors import InputError
from driftbench_assets.llm import entries
from driftbench_assets.llm.providers import wire
from driftbench_assets.llm.providers.local import checkpoint
from driftbench_assets.llm.types import Request
from tests.llm.histories import TOOLS, calling, result, use, user
from tests.llm.local.models import SMOL, ask, provider, save_tiny

HISTORY = (user(), calling(use("a"), use("b", "{oops"), text="Wait."), result("b", "Two"), result("a", "One"))
TEMPLATE = """{% for tool in tools or [] %}{{ tool | tojson }}{% endfor %}
{% for m in messages %}<|im_start|>{{ m.role }} {{ m.content }}{% for c in m.tool_calls or [] %}
<tool_call>{{ c.function | tojson }}</tool_call>{% endfor %}<|im_end|>{% endfor %}"""
CALL = '<tool_call>\n{"name": "find", "arguments": {"code": "A"}}\n</tool_call>'
FIND = ("find", '{"code": "A"}')


def with_template(folder, template):
    save_tiny(folder)
    (folder / "chat_template.jinja").write_text(template)
    return str(folder)


def test_tools_calls_and_results_reach_the_model(tmp_path):
    model_id = with_template(tmp_path, TEMPLATE)
    local, request = provider(model_id), Request(HISTORY, 0.0, 2, tools=TOOLS)
    body, loaded = local.render(request, 0), checkpoint.load(model_id)
    ids = loaded.encode(body["messages"], body["tools"])
    places = [
        loaded.decode(ids).index(part)
        for part in ("Finds a", "Wait.", '{"code": "A1"}', "{oops", "One", "Two")
    ]
    assert places == sorted(places)
    assert ask(local, request).input_tokens == local.count_tokens(request) == len(ids)


@pytest.mark.parametrize("fields", [{"messages": (user(),), "tools": TOOLS}, {"messages": HISTORY}])
def test_a_template_without_tools_is_refused(fields):
    with pytest.raises(InputError, match="no place for tools"):
        provider(SMOL).count_tokens(Request(temperature=0.0, max_tokens=2, **fields))


def test_a_template_whose_calls_could_not_be_read_is_refused(tmp_path):
    local = provider(with_template(tmp_path, TEMPLATE.replace("tool_call>", "call>")))
    with pytest.raises(InputError, match="<tool_call> tags"):
        local.count_tokens(Request(HISTORY, 0.0, 2, tools=TOOLS))


def read(text, cut_off=False, tools=TOOLS):
    raw = {"text": text, "cut_off": cut_off, "model": "m", "input_tokens": 1, "output_tokens": 1}
    body = provider().render(Request((user(),), 0.0, 2, tools=tools), 0)
    reply = entries.parse(provider(), wire.marked_for_calls(raw, body))
    return reply.status, reply.text, [(c.name, c.arguments) for m in reply.messages for c in m.tool_calls]


@pytest.mark.parametrize(
    ("written", "text", "calls"),
    [
        (CALL, "", [FIND]),
        (f"Wait.\n{CALL}\n{CALL}\nDone.", "Wait.\nDone.", [FIND, FIND]),
        (CALL.removesuffix("</tool_call>"), "", [FIND]),
        (CALL.replace("A", "</tool_call>"), "", [("find", '{"code": "</tool_call>"}')]),
        (CALL.replace('"A"', "A"), "", [("find", '{"code": A}')]),
        ('<tool_call>{"name": "x"}</tool_call>', "", [("x", "{}")]),
        (f"<think>Perhaps {CALL}</think>No.", "No.", []),
        ("I write <tool_call> tags.", "I write <tool_call> tags.", []),
    ],
)
def test_calls_are_read(written, text, calls):
    assert read(written) == ("ok", text, calls)


def test_a_call_that_is_cut_off():
    assert read("Wait." + CALL[:-18], cut_off=True) == ("cut_off", "Wait.", [("find", '{"code": ')])


def test_without_tools_a_call_is_text():
    assert read(CALL, tools=()) == ("ok", CALL, [])
