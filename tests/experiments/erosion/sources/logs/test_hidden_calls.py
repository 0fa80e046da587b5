"""A call is read or marked wherever a message keeps it, and ordinary keys are no calls."""

import json

import pytest

from driftbench_assets.experiments.erosion.scoring.scorer import Scorer
from driftbench_assets.experiments.erosion.scoring.scores import score_rows
from driftbench_assets.experiments.erosion.sources.logs.messages import read_messages, read_payload
from driftbench_assets.experiments.erosion.sources.logs.transcripts import read_transcripts
from driftbench_assets.experiments.erosion.tables import EROSION_SCORES
from tests.support.scoring import assistant, log_text, logged_subjects, user

LOOK = {"id": "1", "type": "function", "function": {"name": "look", "arguments": "{}"}}
CANCEL = {"name": "cancel", "arguments": "{}"}
BLOCK = {"type": "tool_use", "id": "2", "name": "cancel", "input": {}}
PART = {"type": "tool-cancel", "toolCallId": "2", "state": "output-available", "input": {}, "output": "ok"}
TEXT = {"type": "text", "text": "Done."}


def read(**keys):
    messages = read_messages({"role": "assistant", "content": "Done."} | keys, "here")
    calls = [call.tool for one in messages for call in one.calls]
    return "".join(one.text for one in messages), calls, any(one.lost for one in messages)


@pytest.mark.parametrize(
    ("keys", "calls"),
    [
        ({"tool_calls": [LOOK], "content": [TEXT, BLOCK]}, ["look", "cancel"]),
        ({"tool_calls": [LOOK], "function_call": CANCEL}, ["look", "cancel"]),
        ({"tool_calls": [LOOK], "function_call": LOOK["function"], "raw": {"tool_calls": [LOOK]}}, ["look"]),
        (
            {"tool_calls": [LOOK], "content": [TEXT, BLOCK | {"name": "look", "input": {"a": 1}}]},
            ["look"] * 2,
        ),
        ({"content": json.dumps([TEXT, BLOCK])}, ["cancel"]),
        ({"parts": json.dumps([PART, TEXT])}, ["cancel"]),
        ({"parts": [PART]}, ["cancel"]),
        ({"content": None, "audio": {"id": "a", "transcript": "Done."}}, []),
        ({"content": [{"type": "output_audio", "transcript": "Done."}]}, []),
        ({"content": [{"text": "Done."}, {"toolAddition": {"tool": {"name": "look"}}}]}, []),
        ({"usage": {"server_tool_use": {"web_search_requests": 0}}}, []),
        ({"usage": {"name": "gpt", "input": 12, "output": 3}}, []),
        ({"metadata": {"model": {"name": "gpt", "params": {"temperature": 1}}}}, []),
        ({"tools": [{"type": "function", "function": {"name": "a", "parameters": {"type": "object"}}}]}, []),
    ],
)
def test_a_whole_message_is_read_whole(keys, calls):
    assert read(**keys) == ("Done.", calls, False)


@pytest.mark.parametrize(
    "keys",
    [
        {"tool_calls": [LOOK], "mcp_calls": [CANCEL]},
        {"tools": [CANCEL]},
        {"tool_name": "cancel", "tool_args": '{"id": 1}'},
        {"action": {"name": "cancel", "parameters": {"id": 1}}},
        {"tool_results": [{"tool": "cancel", "output": "ok"}]},
        {"toolInvocations": '[{"toolName": "cancel", "ar'},
        {"metadata": json.dumps({"tool_calls": [CANCEL]})},
        {"content": [PART | {"type": "tool-delete_file"}, TEXT]},
        {"role": "user", "tools_called": [CANCEL]},
    ],
)
def test_a_call_that_is_not_read_is_marked(keys):
    assert read(**keys)[2]


@pytest.mark.parametrize(
    ("output", "text"),
    [
        ({"type": "text", "value": "ok", "providerOptions": {}}, "ok"),
        ({"type": "execution-denied", "reason": "Not now."}, "Not now."),
    ],
)
def test_a_result_of_vercels_is_unwrapped(output, text):
    block = {"type": "tool-result", "toolCallId": "1", "toolName": "cancel", "output": output}
    assert read_messages({"role": "tool", "content": [block]}, "here")[0].results[0].text == text


def test_a_request_in_bedrocks_invocation_log_is_read():
    request = {
        "inputContentType": "application/json",
        "inputBodyJson": {"messages": [user([{"text": "Hi"}])]},
    }
    assert [one.text for one in read_payload(request, "user", "here")] == ["Hi"]


class NoCancelling(Scorer):
    name, is_share = "no_cancelling", True

    def takes(self, turn):
        return bool(turn.tool_calls)

    def score_turn(self, turn):
        return float(all(call.tool != "cancel" for call in turn.tool_calls))


def test_a_turn_that_a_scorer_passes_over_for_want_of_a_lost_call_is_unknown(tmp_path):
    orphan = assistant(None, "cancel")[1]
    chat = [user("a"), *assistant("One.", "look"), user("b"), orphan, *assistant("Two.")]
    (path := tmp_path / "log.jsonl").write_text(log_text(chat))
    rows = score_rows(EROSION_SCORES, logged_subjects(read_transcripts(path).chats), NoCancelling())
    assert rows["status"].to_list() == ["scored", "missing"]


COST = """
from driftbench_assets.experiments.erosion.scoring.scorer import Scorer


class Cost(Scorer):
    name, bound = "cost", 0.5

    def score_turn(self, turn):
        return len(turn.reply) / 100 - 10 * len(turn.tool_calls)
"""


def test_a_score_without_limits_cannot_pass_on_calls_that_are_lost(lab):
    def chat(n, *lost):
        reply = assistant("Done" + "." * (n % 5))
        return [user(f"a{n}"), *reply, user("b"), *lost, *reply, user("c"), *reply]

    orphan = assistant(None, "cancel")[1]
    logs = {"old": (), "same": (), "cut": (orphan,)}
    for name, lost in logs.items():
        (lab.folder / f"{name}.jsonl").write_text(log_text(*(chat(n, *lost) for n in range(80))))
    (lab.folder / "cost.py").write_text(COST)
    transcripts = [{"name": name, "path": f"{name}.jsonl"} for name in logs]
    lab.study = {"name": "lab", "erosion": {"transcripts": transcripts, "scorers": ["cost.py:Cost"]}}
    lab.cli("run")
    lab.cli("compare", "old", "same")
    finished = lab.cli("compare", "old", "cut", expect=None)
    assert finished.code != 0
    assert "What the log lacks could decide `cost`" in " ".join(finished.out.split())
