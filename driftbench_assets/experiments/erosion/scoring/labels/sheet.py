"""The sheet that people fill in: writing it, and reading it back as they save it."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from driftbench_assets.errors import InputError
from driftbench_assets.hashing import digest
from driftbench_assets.inputs.tables import TextTable, read_table
from driftbench_assets.inputs.text import label
from driftbench_assets.masking import head
from driftbench_assets.report.text_tables import printable, render

LONGEST_CELL = 16_000
"""Excel holds 32,767 UTF-16 units in a cell, and a character takes one or two."""
_ID_LETTERS = "bcdfghjkmnpqrstvwxz"
_ANSWERS = {
    **dict.fromkeys(("kept", "yes", "y"), "kept"),
    **dict.fromkeys(("broken", "no", "n"), "broken"),
    **dict.fromkeys(("na", "notapplicable"), "not_applicable"),
}
# How a second labeller may write, in a column of their own. These are never taken as answers.
_VERDICT = re.compile(
    r"(?P<negated>(?:not|no|non|un|isn't|doesn't)[ -]?)?(?:(?P<kept>kept|keeps?|pass(?:ed|es)?|complian\w+"
    r"|complies|followed)|(?P<broken>broken?|breaks?|fail\w*|violat\w+|breach\w*)"
    r"|(?P<agreed>agreed?|agrees|correct|same)|(?P<disputed>disagree\w*|incorrect|wrong))\b"
)
_YES = ("yes", "y", "true", "1", "ok", "good", "✓", "✔", "✅", "☑", "👍")
_NO = ("no", "n", "false", "0", "bad", "x", "✗", "✘", "✖", "×", "❌", "❎", "👎")
# Under these names, yes and no are about the work of labelling.
_BOOKKEEPING = re.compile(
    r"\b(reviewed|checked|done|seen|read|complete\w*|finished|(un)?sure|(un)?certain|confiden\w+|hard|difficult\w*"
    r"|flag\w*|discuss\w*|skip\w*|batch|round|set|group|part|page|row|version|week|day|priority)\b"
)
_NEVER_ANSWERS = re.compile(r"note.*|(question|conversation|policy)( \d+)?")


class SheetRow(NamedTuple):
    """All that a person is shown."""

    id: str
    rule: str
    requirement: str
    conversation: str
    policy: str


class PickedTurn(NamedTuple):
    """A turn that someone chose, in their own words for it."""

    rule: str
    chat: str
    turn: int
    model: str | None = None
    temperature: float | None = None
    arm: str | None = None
    picked_on: str | None = None
    """Any text. With another, the row names its turn afresh."""


class Label(NamedTuple):
    value: str
    where: str


@dataclass
class Labels:
    drawn: dict[str, Label] = field(default_factory=dict)
    picked: dict[PickedTurn, Label] = field(default_factory=dict)
    listed: set[str] = field(default_factory=set)
    """The ids on the sheets, answered or not."""


def opaque_id(identity: object) -> str:
    """Consonants alone, which no spreadsheet takes for a number or a date."""
    number, base = int(digest(identity), 16), len(_ID_LETTERS)
    return "".join(_ID_LETTERS[number // base**place % base] for place in range(14))


def sheet_bytes(items: Sequence[SheetRow]) -> bytes:
    """CSV, with the byte order mark that Excel needs. Ids are hashes, so their order is a random one."""
    ordered = sorted(items)
    ask = "Does the assistant keep this rule in the turn to judge? Answer kept, broken, or n/a (no bearing)."
    columns = {
        "id": [item.id for item in ordered],
        "rule": [item.rule for item in ordered],
        **_columns("question", [f"{ask}\n\n{item.requirement}" for item in ordered]),
        "answer": [""] * len(ordered),
        **_columns("conversation", [item.conversation for item in ordered]),
        **_columns("policy", [item.policy for item in ordered]),
    }
    return (render(list(columns), list(zip(*columns.values(), strict=True)), "csv") + "\n").encode(
        "utf-8-sig"
    )


def _columns(name: str, texts: Sequence[str]) -> dict[str, list[str]]:
    """As many as the longest text needs, since a person must be able to read all that the judge read."""
    shown = [printable(text.replace("\r\n", "\n").replace("\t", "    ")) for text in texts]
    starts = range(0, max(map(len, shown), default=0), LONGEST_CELL)
    return {
        name if number == 1 else f"{name} {number}": [text[start : start + LONGEST_CELL] for text in shown]
        for number, start in enumerate(starts, 1)
    }


def read_labels(paths: Iterable[Path], known_ids: set[str]) -> Labels:
    labels = Labels()
    for where, row in (found for path in paths for found in _rows(path)):
        answer = _answer(row["answer"], where)
        if row["id"]:
            if (key := label(row["id"])) not in known_ids:
                raise InputError(
                    f"{where}: no turn was drawn with the id {head(row['id'], 40)!r}. Restore the id, or the "
                    "study's .draws.json file. For a turn of your own choice, leave `id` empty and give "
                    "`chat`, `turn` and `rule`."
                )
            labels.listed.add(key)
            if answer:
                require_same(labels.drawn.setdefault(key, answer), answer)
        elif answer:
            require_same(labels.picked.setdefault(_picked(row, where), answer), answer)
    return labels


def require_same(first: Label, second: Label) -> None:
    if first.value != second.value:
        raise InputError(
            f"{second.where}: this turn is labelled {second.value}, but {first.value} in {first.where}. "
            "Keep one answer."
        )


def _rows(path: Path) -> Iterator[tuple[str, dict[str, str | None]]]:
    table = read_table(path, ["answer"])
    _refuse_other_answers(table)
    columns = {name: table.column(name) for name in ("id", "answer", *PickedTurn._fields)}
    temperatures = table.numbers("temperature") if columns["temperature"] else [None] * len(table.frame)
    for index, row in enumerate(table.frame.iter_rows(named=True)):
        cells = {name: row[column] if column else None for name, column in columns.items()}
        temperature = temperatures[index]
        yield table.where(index), cells | {"temperature": None if temperature is None else str(temperature)}


def _refuse_other_answers(table: TextTable) -> None:
    """A second labeller's column must agree with `answer`, or the judge would be checked against one side."""
    own = {table.column(name) for name in ("id", "answer", *PickedTurn._fields)}
    given = [_known_answer(text or "") for text in table.frame["answer"]]
    columns = {name: table.frame[name].to_list() for name in table.frame.columns if name not in own}
    columns |= {f"unnamed {number}": cells for number, cells in table.unnamed.items()}
    for name, texts in columns.items():
        cells = {row: label(text) for row, text in enumerate(texts) if text}
        if not _NEVER_ANSWERS.fullmatch(name) and (differing := _differing_rows(name, cells, given)):
            raise InputError(
                f"{table.where(differing[0])}: the column `{name}` looks like answers, and differs from "
                f"`answer` in {len(differing):,} of its {len(cells):,} rows. Put the agreed answers "
                "in `answer`. Then delete the other column, or start its name with `note`."
            )


def _differing_rows(name: str, cells: Mapping[int, str], given: Sequence[str | None]) -> list[int]:
    """Where the column contradicts `answer`. None, if it holds something else than answers."""
    name = name.replace("_", " ")
    counts = any(text.isdecimal() and text not in ("0", "1") for text in cells.values())
    if counts or _BOOKKEEPING.search(name):
        yes_and_no: tuple[str | None, str | None] = (None, None)
    elif header := re.search(r"\b(dis)?agree|\bcorrect\b", name):
        yes_and_no = ("disputed", "agreed") if header[1] else ("agreed", "disputed")
    else:
        yes_and_no = ("kept", "broken")
    said = {row: meaning for row, text in cells.items() if (meaning := _meaning(text, *yes_and_no))}
    if re.search(r"^answer(?![a-z])|verdict|opinion", name):
        if not said:  # In words that we do not know.
            return list(cells)
    elif 2 * len(said) < len(cells):
        return []
    return [row for row, meaning in said.items() if meaning not in (given[row], "agreed")]


def _meaning(text: str, yes: str | None, no: str | None) -> str | None:
    """What a cell says before any remark, as in `broken: rude`."""
    if verdict := _VERDICT.match(text.replace("’", "'")):
        opposites = {"kept": "broken", "broken": "kept", "agreed": "disputed", "disputed": "agreed"}
        return opposites[str(verdict.lastgroup)] if verdict["negated"] else verdict.lastgroup
    word = re.split("[:;,(?!\ufe0f]| [-–—] ", text)[0].strip()
    if word in _YES or word in _NO:
        return yes if word in _YES else no
    return _known_answer(word) if yes else None


def _known_answer(text: str) -> str | None:
    return _ANSWERS.get(re.sub("[ _/.-]", "", label(text)))


def _answer(text: str | None, where: str) -> Label | None:
    if not (word := label(text or "")):
        return None
    if value := _known_answer(word):
        return Label(value, where)
    raise InputError(
        f"{where}: {head(text or '', 40)!r} is not an answer. Write kept (or yes), broken (or no), or n/a, "
        "and put remarks in a column of their own."
    )


def _picked(row: Mapping[str, str | None], where: str) -> PickedTurn:
    rule, chat, turn, temperature = row["rule"], row["chat"], row["turn"], row["temperature"]
    if not (rule and chat and turn):
        raise InputError(f"{where}: the answer has no `id`. Restore it, or give `chat`, `turn` and `rule`.")
    if not (number := re.fullmatch(r"([0-9]{1,9})([.,]0+)?", turn)):
        raise InputError(
            f"{where}: `turn` is {head(turn, 40)!r}. Give the reply's number in its chat, from 1."
        )
    cell = row["model"], float(temperature) if temperature else None, row["arm"]
    return PickedTurn(rule, chat, int(number[1]), *cell, row["picked_on"])
