"""Plain text as Markdown for the UI. Nothing that a user or a model wrote becomes markup."""

import re
import textwrap
from collections.abc import Sequence
from itertools import groupby

# What could start markup. A code span is kept, since all within it is text.
_CODE_OR_PUNCTUATION = re.compile(r"((?<!`)`[^`]+`(?!`))|[!-/:-@\[-`{-~]")
_INDENT = "  "
_DIFF_COLUMNS = 80


def escaped(text: str) -> str:
    return _CODE_OR_PUNCTUATION.sub(lambda found: found[1] or f"\\{found[0]}", " ".join(text.split()))


def _fenced(lines: Sequence[str], language: str) -> str:
    text = "\n".join(lines)
    fence = "`" * max(3, 1 + max(map(len, re.findall("`+", text)), default=0))
    return f"{fence}{language}\n{text}\n{fence}"


def outline(lines: Sequence[str]) -> str:
    """Each line becomes a paragraph, and the indented lines below it a list."""
    blocks = []
    for indented, group in groupby(lines, lambda line: line.startswith(_INDENT)):
        texts = [escaped(line) for line in group]
        blocks += ["\n".join(f"- {text}" for text in texts)] if indented else texts
    return "\n\n".join(blocks)


def _wrapped(diff_line: str) -> list[str]:
    """The UI cuts off a long line of code. Each part keeps the line's sign."""
    sign, text = diff_line[:1], diff_line[1:]
    return [sign + part for part in textwrap.wrap(text, _DIFF_COLUMNS) or [""]]


def lock_difference(refusal: str) -> str:
    """A refusal indents each changed item once, and the lines of its difference twice."""
    blocks = []
    for is_diff, lines in groupby(refusal.splitlines(), lambda line: line.startswith(2 * _INDENT)):
        if is_diff:
            blocks.append(_fenced([part for line in lines for part in _wrapped(line.strip())], "diff"))
        else:
            blocks += [
                f"**{escaped(line)}**" if line.startswith(_INDENT) else escaped(line) for line in lines
            ]
    return "\n\n".join(blocks)
