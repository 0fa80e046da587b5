"""The stand-in refuses what the services refuse, so the tests that it passes mean something."""

import asyncio

import pytest

from driftbench_assets.llm.providers.registry import make_provider
from driftbench_assets.llm.retries import AttemptFailed
from tests.llm.calling import call, model_at
from tests.llm.histories import TOOLS, calling, result, use, user
from tests.support.stand_in import StandIn

HISTORY = (user(), calling(use("a"), use("b")), result("a"), result("b"), user("Well?"))
CALL, BLOCK = ("messages", 1, "tool_calls", 0), ("messages", 1, "content", 0)
TEXT = {"type": "text", "text": "Hi"}
FAULTS = {
    "openai": [
        (("messages", 3), {"role": "user", "content": "Hi"}, "did not have response messages: b"),
        (("messages", 3, "tool_call_id"), "c", "must be a response to a preceeding message"),
        (("messages", 1, "tool_calls"), [], "got null"),
        ((*CALL, "id"), "a" * 41, "string too long"),
        ((*CALL, "id"), "b", "Duplicate value"),
        ((*CALL, "function", "name"), "a.b", "does not match pattern"),
        ((*CALL, "function", "arguments"), {}, "expected a string"),
        (("tools", 0, "function", "name"), "a.b", "does not match pattern"),
        (("tools",), [], "empty array"),
    ],
    "anthropic": [
        (("messages", 2, "content", 0), TEXT, "without `tool_result` blocks immediately after: a, b"),
        (("messages", 2, "content", 1, "tool_use_id"), "c", "unexpected `tool_use_id`"),
        (("messages", 2, "role"), "tool", "Unexpected role"),
        (("messages", 0, "content"), [], "non-empty content"),
        (("messages", 0, "content", 0, "text"), " ", "must be non-empty"),
        (("messages",), [{"role": "assistant", "content": "Hi"}], "prefill"),
        ((*BLOCK, "id"), "a.1", "should match pattern"),
        ((*BLOCK, "id"), "b", "must be unique"),
        ((*BLOCK, "name"), "f" * 201, "at most 200"),
        ((*BLOCK, "input"), "{}", "valid dictionary"),
        (("tools", 0, "name"), "a.b", "should match pattern"),
        (("tools", 0, "name"), "x", "names must be unique"),
        (("tools", 0, "input_schema"), {}, "should be 'object'"),
        (("tools", 0, "input_schema", "anyOf"), [], "at the top level"),
    ],
    "ollama": [((*CALL, "function", "arguments"), "{}", "looks like object")],
}


@pytest.mark.parametrize("api", FAULTS)
def test_each_fault_in_a_sound_request_earns_its_400(api):
    async def main(provider):
        request = call(messages=HISTORY, tools=TOOLS).request
        await provider.send(provider.render(request, 1))
        for (*path, last), value, words in FAULTS[api]:
            body = part = provider.render(request, 1)
            for step in path:
                part = part[step]
            part[last] = value
            with pytest.raises(AttemptFailed) as failure:
                await provider.send(body)
            assert failure.value.is_final and words in failure.value.body
        await provider.aclose()

    with StandIn() as server:
        asyncio.run(main(make_provider(model_at(server.url, api))))
    assert server.billed_calls == 1
