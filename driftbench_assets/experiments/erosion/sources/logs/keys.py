"""The keys under which logs name a message's chat, its time and its position, in any spelling."""

import re
from functools import lru_cache
from typing import Any

MESSAGE_LISTS = ("messages", "conversations", "conversation", "chat_messages", "contents")
ID_KEYS = ("id", "chat_id", "conversation_id", "session_id", "uuid")
_NESTS = ("metadata", "meta", "attributes", "context", "conversation", "chat", "thread", "session")
_PATTERNS = {
    "chat": r"(.*(chat|conversation|conv|convo|thread|dialog|dialogue)(id|sid|uuid|key|no|number)"
    r"|chat|conversation|thread|dialog|dialogue|threadts)",
    "session": r".*session(id|uuid|key|no|number)|session",
    "time": r"(message|msg|event)?((created?|creation|sent|inserted|logged)(at|on|time|date|timestamp)?"
    r"|timestamp|datetime|time|ts|date)(utc|ms|unix)?",
    "position": r"(message|msg|turn)?(seq|sequence|index|idx|position|order|ordinal|step|turn|round)"
    r"(no|num|number)?|(message|msg|turn)(no|num|number)|(seq|sequence)id",
    "id": r"(message|msg|turn|row)?id",
}
_CUSTOMER = re.compile(r"(.*\.)?(end.?)?(user|customer|account|visitor).?(id|uuid|name|email)?")


@lru_cache(maxsize=4096)
def kind_of(key: str) -> str | None:
    """`sessionId`, `Session ID` and `metadata.session_id` are all of the kind `session`."""
    plain = re.sub(r"[\W_]", "", key.removeprefix("metadata.").removeprefix("meta."))
    return next((kind for kind, pattern in _PATTERNS.items() if re.fullmatch(pattern, plain)), None)


def with_nested(fields: dict[str, Any]) -> dict[str, Any]:
    """The fields, and those inside `metadata` and its like under keys such as `metadata.thread_id`."""
    nests = [nest for nest in _NESTS if isinstance(fields.get(nest), dict)]
    return fields | {f"{nest}.{key.lower()}": value for nest in nests for key, value in fields[nest].items()}


def customer_of(fields: dict[str, Any]) -> tuple[str, ...]:
    """The values of keys such as `user_id` and `metadata.customer`."""
    return tuple(sorted(str(value) for key, value in fields.items() if _CUSTOMER.fullmatch(key)))


def chat_names(fields: dict[str, Any]) -> dict[str, str]:
    """The values that name a chat, by key. A session may hold several chats, so it comes last."""
    keys = [key for kind in ("chat", "session") for key in fields if kind_of(key) == kind]
    return {key: str(fields[key]) for key in keys if isinstance(fields[key], str | int | float)}
