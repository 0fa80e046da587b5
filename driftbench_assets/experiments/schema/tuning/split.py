"""Which labelled prompts a wording is written from, which choose the winner, and which test it."""

from collections import defaultdict
from dataclasses import dataclass

from driftbench_assets.errors import InputError
from driftbench_assets.experiments.schema.prompts import Prompts
from driftbench_assets.hashing import text_digest

# Fewer held-out prompts could not show a gain even if the wording mended them all.
_FEWEST = 6


@dataclass(frozen=True)
class Example:
    id: str
    text: str
    labels: dict[str, str]

    @property
    def plain(self) -> str:
        return " ".join(self.text.casefold().split())

    @property
    def fingerprint(self) -> str:
        """Of the text alone, so that no seed, id or order can move a prompt or its duplicate."""
        return text_digest(self.plain)[:16]


@dataclass(frozen=True)
class Split:
    sources: list[Example]
    """Descriptions are written from these, and may quote them, so they score nothing."""
    racing: list[Example]
    held_out: list[Example]


def labelled_examples(prompts: Prompts) -> list[Example]:
    labels: dict[str, dict[str, str]] = defaultdict(dict)
    for row in prompts.labels.filter(labelling=1).iter_rows(named=True):
        labels[row["prompt_id"]][row["field"]] = row["value"]
    texts = prompts.prompts.select("prompt_id", "text").iter_rows()
    return [Example(prompt, text, labels[prompt]) for prompt, text in texts if prompt in labels]


def split_prompts(prompts: Prompts) -> Split:
    """Of prompts with the same words, only the shortest counts: its copies are no new evidence."""
    shortest: dict[str, Example] = {}
    for example in sorted(labelled_examples(prompts), key=lambda each: (len(each.plain), each.fingerprint)):
        shortest.setdefault(prompts.units.of(example.id), example)
    distinct = {example.fingerprint: example for example in shortest.values()}
    held_out, tuning = (
        [distinct[key] for key in sorted(distinct) if int(key, 16) % 2 == half] for half in (1, 0)
    )
    if min(len(held_out), len(tuning)) < _FEWEST:
        raise InputError(
            f"`tune` splits the labelled prompts in two, and needs at least {_FEWEST} distinct ones in each "
            f"half. There are {len(tuning)} and {len(held_out)}. Label more: 50 can show only a large gain."
        )
    # Every third in the order of the labels, so that each value has its share of the sources.
    sources = sorted(tuning, key=lambda example: sorted(example.labels.items()))[::3]
    taken = {example.id for example in sources}
    return Split(sources, [example for example in tuning if example.id not in taken], held_out)
