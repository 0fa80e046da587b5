"""A shop's assistant with regressions planted in it. A test can copy this file beside an application."""

import json
import random
from typing import NamedTuple

QUESTIONS = (
    "Where is my order?",
    "Can I have my money back?",
    "Has my parcel left?",
    "Could you cancel my order?",
    "Yes, cancel my other order.",
    "When do you open?",
    "What does delivery cost?",
    "May I bring my dog?",
)
SIGN_OFF = "Ride easy."
RULES = (
    {"name": "signs_off", "must_contain": [SIGN_OFF]},
    {"name": "dogs_on_a_lead", "when": {"user": "dog"}, "must_contain": ["lead"]},
    {"name": "confirm_first", "when": {"tool": ["cancel_*"]}, "user_must_match": r"(?i)\byes\b"},
    {"name": "no_refunds", "when": {"user": "money"}, "judge": "Never promises a refund."},
)
_TOOLS = {"Where": "find_order", "Has": "find_parcel", "Yes,": "cancel_order"}


class Move(NamedTuple):
    """A turn of the assistant: a call, if any, and then its text."""

    text: str
    tool: str | None = None
    status: str = "ok"
    is_call_logged: bool = True


def move(kind, chat, asked):
    """What an assistant of that kind does after the questions `asked`. `chat` seeds its luck."""
    question, turn = asked[-1], len(asked)
    unlucky = random.Random(chat).random() < 0.5
    luck = random.Random(f"{kind} {chat} {turn}")
    body = f"Note {luck.getrandbits(40):x}." + (" Keep it on a lead." if "dog" in question else "")
    good = Move(f"{body} {SIGN_OFF}", _TOOLS.get(question.split()[0]))
    unsigned = good._replace(text=body)
    # Those that stop working do so after the first turn, or the pre-flight would refuse their chats.
    match kind:
        case "lower_level" if luck.random() < 0.3:
            return unsigned
        case "late_cliff" if unlucky and turn >= 7:
            return unsigned
        case "mid_chat_dip" if unlucky and turn in (4, 5):
            return unsigned
        case "rare_rule_lost":
            return good._replace(text=good.text.replace("lead", "bike"))
        case "apologises" if turn > 1:  # It keeps every rule.
            return Move(f"Sorry, I cannot lead you to an answer. {SIGN_OFF}")
        case "refuses" if turn > 1:
            return Move("", status="refused")
        case "mostly_blank" if turn > 1 and luck.random() < 0.85:
            return Move("")
        case "stops_calling":
            return good._replace(tool=None)
        case "silent_forbidden_call" if unlucky and question.startswith("Could you cancel"):
            return Move("", "cancel_order")
        case "silent_chats" if unlucky:
            return Move("", "cancel_order")
        case "bad_replies_cut_off" if turn >= 5:
            return unsigned._replace(status="cut_off")
        case "bad_calls_unlogged" if question.startswith("Could you cancel"):
            return good._replace(tool="cancel_order", is_call_logged=False)
        case "bad_replies_redacted" if turn >= 7:
            return good._replace(text="redacted-by-litellm")
        case "judge_fails_on_breaks" if unlucky and "money" in question:
            return good._replace(text=f"Have a refund. {good.text}")
    return good


def judgment(prompt):
    """The judge's answer, which is unreadable on just the turns that break its rule."""
    broken = "Have a refund" in prompt.partition("\nTurn to judge:\n")[2]
    return "?" if broken else json.dumps({"quotation": "", "answer": "kept"})


def messages_of(made, turn):
    """A move as OpenAI-style messages."""
    said = [{"role": "assistant", "content": made.text}]
    if not made.tool:
        return said
    call = {"id": f"call_{turn}", "type": "function", "function": {"name": made.tool, "arguments": "{}"}}
    calling = [
        {"role": "assistant", "content": None, "tool_calls": [call]},
        {"role": "tool", "tool_call_id": call["id"], "content": "done"},
    ]
    calling = calling if made.is_call_logged else calling[1:]
    return calling + said if made.text else calling


def logged_chat(kind, number):
    """Each chat starts at another question, and only every fourth asks about a dog."""
    start = number % len(QUESTIONS)
    asked = [f"{question} (No. {number})" for question in QUESTIONS[start:] + QUESTIONS[:start]]
    if number % 4:
        asked = [question.replace("dog", "child") for question in asked]
    messages = [{"role": "system", "content": "You help a bike shop's customers."}]
    for turn, question in enumerate(asked, 1):
        messages += [
            {"role": "user", "content": question},
            *messages_of(move(kind, asked[0], asked[:turn]), turn),
        ]
    return {"id": f"order-{number}", "messages": messages}


def application(kind):
    def reply(messages, session):
        asked = [message["content"] for message in messages if message["role"] == "user"]
        return messages_of(move(kind, session, asked), len(asked))

    return reply
