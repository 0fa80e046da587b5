"""What a reader of a chat saw of a reply, whether it was called for or recorded elsewhere."""

import re
import unicodedata

# The opening tag is missing where the chat template supplied it, and the closing one after a cut-off.
_REASONING = re.compile(r"\A\s*<think>(?:.*?</think>|.*)|\A.*?</think>", re.DOTALL)


def split_reasoning(text: str) -> tuple[str, str]:
    """The inline reasoning, and the reply after it. A text without reasoning comes back unchanged."""
    found = _REASONING.match(text)
    return (found[0], text[found.end() :].lstrip()) if found else ("", text)


def is_blank(text: str) -> bool:
    """Whether nothing in the text shows: it has only spaces, NULs, zero-width characters and the like."""
    return all(c.isspace() or unicodedata.category(c) in ("Cc", "Cf") for c in text)
