"""A reply as its reader sees it: without inline reasoning, and with phrases found whatever their markup."""

import html
import re
import unicodedata
from bisect import bisect_left
from collections.abc import Sequence
from functools import cache

# Chat templates supply the opening tags of these, so a reply may hold the closing one alone.
_TEMPLATE_TAGS = {
    "<think>": "</think>",
    "<thinking>": "</thinking>",
    "<thought>": "</thought>",
    "<seed:think>": "</seed:think>",
    "[THINK]": "[/THINK]",
    "◁think▷": "◁/think▷",
}
_TAGS = _TEMPLATE_TAGS | {
    "<reasoning>": "</reasoning>",
    "<|begin_of_thought|>": "<|end_of_thought|>",
    "<|channel|>analysis<|message|>": "<|channel|>final<|message|>",
}
_OPENING = re.compile(rf"[\s\ufeff\u200b]*+({'|'.join(map(re.escape, _TAGS))})")
_CLOSING = re.compile("|".join(map(re.escape, _TEMPLATE_TAGS.values())))
_CODE_QUOTE_OR_TAG = re.compile(
    r"```(?s:.*?)(?:```|\Z)|~~~(?s:.*?)(?:~~~|\Z)|``[^`\n]++``|`[^`\n]++`"
    r'|(?<![\w\\])"(?:[^"\\\n]|\\.)*+"'
    f"|(?P<opening>{'|'.join(map(re.escape, _TEMPLATE_TAGS))})"
    f"|(?P<closing>{'|'.join(map(re.escape, _TEMPLATE_TAGS.values()))})"
)
_ENCLOSING = ("``", '""', "''", "“”", "‘’", "«»", "「」", "()", "**")
_WORD_AND_SPACE = re.compile(r"[^.!?…。\n] \Z")
_PUNCTUATION = re.compile(r"[.,;:?)](?:\s|\Z)")
_SENTENCE_GOES_ON = re.compile(r" [a-z]")
# Letters and marks that show nothing: fillers, the blank Braille cell and variation selectors.
_BLANK_LETTERS = re.compile("[\u034f\u115f\u1160\u2800\u3164\ufe00-\ufe0f\uffa0]")


def split_reasoning(text: str) -> tuple[str, str]:
    """The reasoning that a text starts with, and the reply after it. Without any, the text is unchanged."""
    end = 0 if _OPENING.match(text) else _end_of_unopened(text)
    while opening := _OPENING.match(text, end):
        end = _end_of_block(text, opening.end(), _TAGS[opening[1]])
    return (text[:end], text[end:].lstrip()) if end else ("", text)


def reasoning_tags(reasoning: str) -> str:
    """The tags of inline reasoning, with an ellipsis for its words. Empty for reasoning that came apart."""
    opening = found[1] if (found := _OPENING.match(reasoning)) else ""
    closing = next((tag for tag in _TAGS.values() if reasoning.endswith(tag)), "")
    return f"{opening}…{closing}" if opening or closing else ""


def lacks_opening_tag(reasoning: str) -> bool:
    """Whether this inline reasoning was opened by the chat template, and not by the model."""
    return reasoning.endswith(tuple(_TEMPLATE_TAGS.values())) and not _OPENING.match(reasoning)


def is_blank(text: str) -> bool:
    """Whether nothing in the text shows: it has only spaces, NULs, zero-width characters and the like."""
    return not "!" <= text[:1] <= "~" and all(
        c.isspace() or unicodedata.category(c) in ("Cc", "Cf") or _BLANK_LETTERS.match(c) for c in text
    )


def without_invisible(text: str) -> str:
    """A text in which nothing shows becomes one that `strip` finds empty."""
    return "" if is_blank(text) and text.strip() else text


def _end_of_block(text: str, start: int, closing: str) -> int:
    """Reasoning may quote its own closing tag. With none at all, it was cut off."""
    first = None
    for tag in re.compile(re.escape(closing)).finditer(text, start):
        if not _is_enclosed(tag):
            return tag.end()
        first = first or tag.end()
    return first or len(text)


def _end_of_unopened(text: str) -> int:
    """After the first closing tag that is not merely mentioned, or 0."""
    if "/" not in text or not _CLOSING.search(text):
        return 0
    # JSON may have been cut off inside a string.
    scanned = text + '"' if text.lstrip().startswith(("{", "[")) else text
    for found in _CODE_QUOTE_OR_TAG.finditer(scanned):
        if found["opening"]:
            return 0
        if found["closing"] and not _is_enclosed(found) and not _is_in_sentence(found):
            return found.end()
    return 0


def _is_enclosed(tag: re.Match[str]) -> bool:
    return tag.string[tag.start() - 1 : tag.start()] + tag.string[tag.end() : tag.end() + 1] in _ENCLOSING


def _is_in_sentence(tag: re.Match[str]) -> bool:
    text, start = tag.string, tag.start()
    return bool(
        _WORD_AND_SPACE.search(text[max(start - 2, 0) : start])
        or _PUNCTUATION.match(text, tag.end())
        or (start == 0 and _SENTENCE_GOES_ON.match(text, tag.end()))
    )


_LOOKALIKES = {
    **dict.fromkeys("‘’‚‛ʼʻ´′", "'"),
    "…": "...",
    **dict.fromkeys("“”„‟", '"'),
    **dict.fromkeys("\u2010\u2011", "-"),
    **dict.fromkeys("İı", "i"),
}
# Other forms of the same character. All of NFKC would also find "™" in "ATM", and "²" in "2".
_SAME_CHARACTER = (
    "<wide>",
    "<narrow>",
    "<font>",
    "<small>",
    "<isolated>",
    "<initial>",
    "<medial>",
    "<final>",
)
_NOT_PLAIN = re.compile(r"[^\n -~]")
_MARKUP = re.compile(
    r"(?=[*_`~\\\[\]<&])(?:"
    r"(?P<shown>(?<=\d)\*(?=\d)|(?<=\s)[*_]++(?=\s)|(?<=[^\W_])_++(?=[^\W_]))"  # 2*3, 2 * 3, order_id
    r"|[*_`]+|~~|\\(?P<escaped>[^\w\s]|_)"
    r"|\[(?=[^\[\]\n]*+\]\()|\]\((?:[^()\n]|\([^()\n]*+\))*+\)"
    r"|(?P<gap>(?i:</?(?:br|p|div|li) ?/?>))"
    r"|</?(?:b|i|u|em|strong|mark|code)>|</?(?:span|a)(?: [^<>]{0,500})?>|(?P<entity>&#?\w{2,8};))"
)
_HIDDEN = "\u200b"


def folded(text: str) -> str:
    """The text in the form in which phrases are compared."""
    return unicodedata.normalize(
        "NFC", _NOT_PLAIN.sub(lambda found: _folded_character(found[0]), text).lower()
    )


@cache
def _folded_character(character: str) -> str:
    if character.isspace():
        return " "
    if is_blank(character):
        return ""
    if unicodedata.decomposition(character).startswith(_SAME_CHARACTER):
        character = unicodedata.normalize("NFKC", character)
    return _LOOKALIKES.get(character) or character.casefold()


def find_phrases(phrases: Sequence[str], texts: Sequence[str]) -> list[tuple[int, int] | None]:
    """Where each text has one of the phrases: as it is written, or else as its Markdown shows."""
    pattern = re.compile("|".join(r"\s+".join(map(re.escape, folded(one).split())) for one in phrases))
    return [_find(pattern, text) or _find(pattern, _MARKUP.sub(_as_shown, text)) for text in texts]


def _as_shown(markup: re.Match[str]) -> str:
    """Padded to its length as written, so that a match's place is also its place in the original."""
    if markup["gap"]:
        return " " * len(markup[0])
    shown = html.unescape(markup[0]) if markup["entity"] else markup["shown"] or markup["escaped"] or ""
    return shown.rjust(len(markup[0]), _HIDDEN)


def _find(pattern: re.Pattern[str], text: str) -> tuple[int, int] | None:
    if not (match := pattern.search(folded(text))):
        return None
    if not _NOT_PLAIN.search(text):
        return match.span()

    def shortest_opening(length: int) -> int:
        return bisect_left(range(len(text)), length, key=lambda end: len(folded(text[:end])))

    start, end = shortest_opening(match.start() + 1) - 1, shortest_opening(match.end())
    while end < len(text) and unicodedata.combining(folded(text[end])[:1] or " "):
        end += 1
    return start, end


def first_words(text: str, count: int | None) -> str:
    """The text as it is, unless it has more words than that."""
    parts = text.split(maxsplit=count) if count else []
    return text.removesuffix(parts[-1]).rstrip() if count and len(parts) > count else text
