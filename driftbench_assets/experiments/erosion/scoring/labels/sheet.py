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
from driftbench_assets.report.text_tables import printable, render

LONGEST_CELL = 16_000
"""Excel holds 32,767 UTF-16 units in a cell, and a character takes one or two."""
_ID_LETTERS = "bcdfghjkmnpqrstvwxz"
_ANSWERS = {
    **dict.fromkeys(("kept", "yes", "y"), "kept"),
    **dict.fromkeys(("broken", "no", "n"), "broken"),
    **dict.fromkeys(("na", "notapplicable"), "not_applicable"),
}
_OTHER_SPELLINGS = {
    **dict.fromkeys(("true", "1", "pass", "passed", "ok"), "kept"),
    **dict.fromkeys(("false", "0", "fail", "failed"), "broken"),
}
"""Not taken as answers, but they show that a column holds someone's."""


class Item(NamedTuple):
    """All that a person is shown."""

    id: str
    rule: str
    requirement: str
    conversation: str
    policy: str


class Picked(NamedTuple):
    """A turn that someone chose, in their own words for it."""

    rule: str
    chat: str
    turn: int
    model: str | None = None
    temperature: float | None = None
    arm: str | None = None


class Answer(NamedTuple):
    value: str
    where: str


@dataclass
class Labels:
    drawn: dict[str, Answer] = field(default_factory=dict)
    picked: dict[Picked, Answer] = field(default_factory=dict)
    listed: set[str] = field(default_factory=set)
    """The ids on the sheets, answered or not."""


def opaque_id(identity: object) -> str:
    """Consonants alone, which no spreadsheet takes for a number or a date."""
    number, base = int(digest(identity), 16), len(_ID_LETTERS)
    return "".join(_ID_LETTERS[number // base**place % base] for place in range(14))


def sheet_bytes(items: Sequence[Item]) -> bytes:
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
                    f"{where}: no turn was drawn with the id {row['id'][:40]!r}. Restore the id, or the "
                    "study's .draws.json file. For a turn of your own choice, leave `id` empty and give "
                    "`chat`, `turn` and `rule`."
                )
            labels.listed.add(key)
            if answer:
                require_same(labels.drawn.setdefault(key, answer), answer)
        elif answer:
            require_same(labels.picked.setdefault(_picked(row, where), answer), answer)
    return labels


def require_same(first: Answer, second: Answer) -> None:
    if first.value != second.value:
        raise InputError(
            f"{second.where}: this turn is labelled {second.value}, but {first.value} in {first.where}. "
            "Keep one answer."
        )


def _rows(path: Path) -> Iterator[tuple[str, dict[str, str | None]]]:
    table = read_table(path, ["answer"])
    _refuse_other_answers(table)
    columns = {name: table.column(name) for name in ("id", "answer", *Picked._fields)}
    temperatures = table.numbers("temperature") if columns["temperature"] else [None] * len(table.frame)
    for index, row in enumerate(table.frame.iter_rows(named=True)):
        cells = {name: row[column] if column else None for name, column in columns.items()}
        temperature = temperatures[index]
        yield table.where(index), cells | {"temperature": None if temperature is None else str(temperature)}


def _refuse_other_answers(table: TextTable) -> None:
    """A second labeller's column must agree with `answer`, or the judge would be checked against one side."""
    own = {table.column(name) for name in ("id", "answer", *Picked._fields)}
    given = [_meaning(text or "") for text in table.frame["answer"]]
    for name in table.frame.columns:
        if name in own or name.startswith(("note", "question", "conversation", "policy")):
            continue
        cells = {row: _meaning(text) for row, text in enumerate(table.frame[name]) if text and text.strip()}
        answers = {row: value for row, value in cells.items() if value}
        if re.match("answer(?![a-z])", name) and not answers:  # In words that we do not know.
            differing = list(cells)
        elif 2 * len(answers) >= len(cells) or re.match("answer(?![a-z])", name):
            differing = [row for row, value in answers.items() if value != given[row]]
        else:
            continue
        if differing:
            raise InputError(
                f"{table.where(differing[0])}: the column `{name}` looks like answers, and differs from "
                f"`answer` in {len(differing):,} of its {len(cells):,} rows. Put the agreed answers "
                "in `answer`. Then delete the other column, or start its name with `note`."
            )


def _meaning(text: str) -> str | None:
    """What a cell says before any remark, as in `broken: rude`."""
    word = re.sub("[ _/.-]", "", re.split("[:;,(?!]| - ", label(text))[0])
    return _ANSWERS.get(word) or _OTHER_SPELLINGS.get(word)


def _answer(text: str | None, where: str) -> Answer | None:
    if not (word := label(text or "")):
        return None
    if value := _ANSWERS.get(re.sub("[ _/.-]", "", word)):
        return Answer(value, where)
    raise InputError(
        f"{where}: {word[:40]!r} is not an answer. Write kept (or yes), broken (or no), or n/a, "
        "and put remarks in a column of their own."
    )


def _picked(row: Mapping[str, str | None], where: str) -> Picked:
    rule, chat, turn, temperature = row["rule"], row["chat"], row["turn"], row["temperature"]
    if not (rule and chat and turn):
        raise InputError(f"{where}: the answer has no `id`. Restore it, or give `chat`, `turn` and `rule`.")
    if not (number := re.fullmatch(r"([0-9]{1,9})([.,]0+)?", turn)):
        raise InputError(f"{where}: `turn` is {turn[:40]!r}. Give the reply's number in its chat, from 1.")
    return Picked(
        rule, chat, int(number[1]), row["model"], float(temperature) if temperature else None, row["arm"]
    )
