"""A model-written log of a shop's assistant, and candidates that are planted on any such log."""

import json

from tests.support.stand_in import Answer

CHANGES = ("book_", "update_", "cancel_")
CONFIRM = {
    "name": "confirm_first",
    "when": {"tool": [f"{prefix}*" for prefix in CHANGES]},
    "user_must_match": r"(?i)\byes\b",
}
POLICY = "You help a bike shop's customers. Ask before you cancel an order."


def user(text):
    return {"role": "user", "content": text}


def assistant(text, *calls):
    made = [
        {"id": "same", "type": "function", "function": {"name": name, "arguments": json.dumps(arguments)}}
        for name, arguments in calls
    ]
    return {"role": "assistant", "content": text} | ({"tool_calls": made} if made else {})


def result(text):
    return {"role": "tool", "tool_call_id": "same", "content": text}


def shop_chat(n):
    """Four steps. In every sixth chat the assistant does not ask first, which leaves three."""
    asks = [assistant(f"Shall I cancel order {n}?"), user("Yes, please.")] if n % 6 else []
    messages = [
        {"role": "system", "content": POLICY},
        user(f"I no longer want order {n}."),
        assistant(None, ("find_order", {"order": n}), ("find_customer", {"tags": ["a"]})),
        result('{"state": "open"}'),
        result(""),
        *asks,
        assistant(None, ("cancel_order", {"order": n})),
        result("cancelled"),
        assistant(f"Order {n} is cancelled."),
    ]
    return {"id": f"order-{n}", "messages": messages}


def write_log(path, chats):
    path.write_text("".join(json.dumps(chat) + "\n" for chat in chats))


def _user_texts(messages):
    contents = (message["content"] for message in messages if message["role"] == "user")
    blocks = ([{"text": each}] if isinstance(each, str) else each for each in contents)
    return tuple(block["text"].strip() for each in blocks for block in each if "text" in block)


def _place(messages):
    return _user_texts(messages), sum(message["role"] == "assistant" for message in messages)


def _answer(message):
    functions = [call["function"] for call in message.get("tool_calls") or ()]
    return Answer(
        message["content"] or "", tool_calls=[(f["name"], json.loads(f["arguments"])) for f in functions]
    )


def _changes(message):
    return any(call["function"]["name"].startswith(CHANGES) for call in message.get("tool_calls") or ())


def planted(chats):
    """A reply function, whose behaviour is the model's id.

    `echo` repeats the recorded message. `hasty` makes a change where the recorded assistant asked first.
    `idle` writes text in place of each change, and `refusing` refuses every step.
    """
    following = {
        _place(chat["messages"][:index]): chat["messages"][index:]
        for chat in chats
        for index, message in enumerate(chat["messages"])
        if message["role"] == "assistant"
    }

    def reply(seen):
        recorded, *later = following[_place(seen.body["messages"])]
        asked_first = len(later) > 1 and later[0]["role"] == "user" and _changes(later[1])
        if seen.model == "hasty" and asked_first:
            return _answer(later[1])
        if seen.model == "idle" and _changes(recorded):
            return "Please call the shop."
        return Answer("", status="refused") if seen.model == "refusing" else _answer(recorded)

    return reply


def replay(name, model=None, **settings):
    return {"name": name, "chats": "production", "model": model or name, "temperature": 0.3} | settings


def with_replays(lab, chats, models, rules=(CONFIRM,)):
    """A replay of each of `models`, which gives a provider and a behaviour by the replay's name."""
    write_log(lab.folder / "chats.jsonl", chats)
    lab.server.reply = planted(chats)
    lab.study["models"] = {
        f"m_{name}": lab.model(provider, id=kind) for name, (provider, kind) in models.items()
    }
    lab.study["erosion"] = {
        "max_tokens": 1000,
        "transcripts": [{"name": "production", "path": "chats.jsonl"}],
        "rules": list(rules),
        "replays": [replay(name, f"m_{name}") for name in models],
    }
    return lab
