"""Finds phrases in a text as a reader sees it, whatever its case, invisible characters and Markdown."""

import html
import re
import unicodedata
from bisect import bisect_left
from collections.abc import Sequence
from functools import cache

from driftbench_assets.inputs.reply_text import is_blank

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
