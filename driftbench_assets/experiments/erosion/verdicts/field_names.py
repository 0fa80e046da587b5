"""What a field's name says: a change in its mix may be one of users, or a rollout of the assistant."""

import re

_ASSISTANT = re.compile(r"(?i)version|prompt|model|release|deploy|variant|revision|commit")
_USERS = re.compile(
    "tier|plan|membership|subscription|persona|age|device|browser|channel|country|region|market|"
    "language|lang|locale|topic|intent|category|product|(user|customer|account)( type| kind| segment)?"
)


def names_the_assistant(field: str) -> bool:
    return bool(_ASSISTANT.search(field))


def names_the_users(field: str) -> bool:
    """By its last words: `customer_tier` does, and `customer_bucket` does not."""
    words = [word.lower() for word in re.findall("[A-Z]?[a-z]+|[A-Z]+", field)]
    return not names_the_assistant(field) and any(_USERS.fullmatch(" ".join(words[-n:])) for n in (1, 2))
