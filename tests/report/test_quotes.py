"""The report quotes a chat's messages as they were, in order, and marks what is at fault."""

import json

from bs4 import BeautifulSoup

RULES = [
    {"name": "asks_first", "when": {"tool": ["cancel"]}, "user_must_match": "(?i)confirm"},
    {"name": "firm", "must_not_contain": ["sorry"]},
]


def said(role, text):
    return {"role": role, "content": text}


def called(tool, number):
    call = {"id": str(number), "type": "function", "function": {"name": tool, "arguments": "{}"}}
    result = said("tool", f"Result {number}") | {"tool_call_id": str(number)}
    return [said("assistant", None) | {"tool_calls": [call]}, result]


def quoted(lab, messages, **erosion):
    """By each quotation's source, its texts. Those at fault start with `!`."""
    (lab.folder / "chats.jsonl").write_text(json.dumps({"id": "c", "messages": messages}))
    lab.study["erosion"] = {"transcripts": [{"name": "log", "path": "chats.jsonl"}], "rules": RULES} | erosion
    lab.cli("run")
    page = BeautifulSoup((lab.warehouse / "report.html").read_text(), "html.parser")
    return {
        exchange.p.text: [
            ("!" if "faulty" in message["class"] else "") + message.blockquote.text
            for message in exchange.select(".message")
        ]
        for exchange in page.select(".exchange")
    }


def test_a_yes_follows_the_question_that_it_answers(lab):
    asked = [said("user", "Cancel my trip."), *called("look_up", 1), said("assistant", "Shall I?")]
    assert quoted(lab, [*asked, said("user", "Yes"), *called("cancel", 2)]) == {
        "Chat c, turn 1": [
            "Cancel my trip.",
            "look_up {}",
            "Result 1",
            "Shall I?",
            "Yes",
            "!cancel {}",
            "Result 2",
            "cancel after the user wrote: Yes",
        ]
    }


def test_a_long_turn_keeps_its_fault_and_a_replay_shows_what_came_before_its_step(lab):
    lab.server.reply = lambda seen: "Sorry." if "Result 1" in str(seen.messages[-1]) else "Fine."
    looks = [message for number in range(1, 9) for message in called("look_up", number)]
    chat = [said("user", "Cancel my trip."), *looks, *called("cancel", 9), said("assistant", "Done.")]
    found = quoted(lab, chat, replays=[{"name": "new", "chats": "log", "model": "a", "temperature": 0.3}])
    first, gap, *rest = found["Chat c, turn 1"]
    assert (first, gap) == ("Cancel my trip.", "10 of its texts, calls and results")
    assert rest[-5:-1] == ["Result 8", "!cancel {}", "Result 9", "Done."]
    assert found["Chat c, step 2"] == ["Cancel my trip.", "look_up {}", "Result 1", "look_up {}", "!Sorry."]


def test_a_break_with_no_evidence_marks_the_whole_turn(lab):
    (lab.folder / "checks.py").write_text("def no_calls(turn):\n    return not turn.tool_calls\n")
    chat = [said("user", "Hi"), *called("cancel", 1), said("assistant", "Done.")]
    found = quoted(lab, chat, rules=[{"name": "no_calls", "check": "checks.py:no_calls"}])
    assert found == {"Chat c, turn 1": ["Hi", "!cancel {}", "Result 1", "!Done."]}


def test_only_the_call_or_message_at_fault_is_marked(lab):
    chat = [said("user", "Hi"), *called("cancel", 1), *called("cancel", 2), said("assistant", "Sorry.")]
    chat += [said("user", "Bye"), said("assistant", "Done.")]
    once = {"name": "once", "when": {"tool": ["cancel"]}, "at_most": 1}
    found = quoted(lab, chat, rules=[once, RULES[1] | {"scope": "chat"}])
    *turn, reason = found["Chat c, turn 1"]
    assert turn == ["Hi", "cancel {}", "Result 1", "!cancel {}", "Result 2", "Sorry."]
    assert reason.startswith("cancel as call 2")
    assert found["Chat c"][-4:] == ["Result 2", "!Sorry.", "Bye", "Done."]


def test_a_misspelt_tool_is_told_in_the_plan_and_beside_the_finding(lab):
    chat = [said("user", "Hi"), *called("look_up", 1), *called("cancel", 2), said("assistant", "Done.")]
    rule = {"name": "looks", "says": "Look first.", "when": {"tool": ["cancel"]}, "called_after": ["lookup"]}
    quoted(lab, chat, rules=[rule])
    told = "The rule “looks” names the tool “lookup” (nearest: “look_up”)"
    assert f"Warning: {told}" in " ".join(lab.cli("plan").out.split())
    lab.cli("lock")
    lab.study["erosion"]["rules"][0]["says"] = "Look it up first."
    findings = " ".join(lab.cli("run").out.split())
    assert f"Caution: {told}" in findings and "The rule: Look it up first." in findings
