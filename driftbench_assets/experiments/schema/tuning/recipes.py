"""The wordings to try: descriptions made from labelled examples, or a writer's, in several orders."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial

from driftbench_assets.experiments.schema.tuning.evidence import Evidence, quote
from driftbench_assets.experiments.schema.tuning.wordings import Edit, Wording
from driftbench_assets.hashing import digest

Meanings = dict[str, str]


def _meanings(evidence: Evidence, words: int = 0, quotes: int = 0, of_mistakes: bool = False) -> Meanings:
    """`of_mistakes` describes only the values that the baseline missed, and quotes those prompts."""
    found = {}
    for value in evidence.field.values:
        examples = [each for each in evidence.typical(value) if not of_mistakes or evidence.was_missed(each)]
        keywords, quoted = (
            ", ".join(evidence.keywords(value)[:words]),
            " or ".join(map(quote, examples[:quotes])),
        )
        parts = [part for part in (keywords and f"about {keywords}", quoted and f"such as {quoted}") if part]
        if examples and parts:
            found[value] = ", ".join(parts) + "."
    return found


def _by_surplus(evidence: Evidence, sign: int) -> tuple[str, ...]:
    """Models favour a place in the list, so a value that is chosen too often may do better elsewhere."""
    surplus = dict.fromkeys(evidence.field.values, 0.0)
    for (missed, chosen), share in evidence.confusions.items():
        surplus[missed] -= share
        surplus[chosen] += share
    # Ties are shuffled, so that the order is a new one even where the baseline made no mistake.
    return tuple(sorted(surplus, key=lambda value: (round(sign * surplus[value], 6), digest([sign, value]))))


_STYLES: dict[str, Callable[[Evidence], Meanings]] = {
    "3 keywords": partial(_meanings, words=3),
    "an example": partial(_meanings, quotes=1),
    "3 keywords and an example": partial(_meanings, words=3, quotes=1),
    "6 keywords": partial(_meanings, words=6),
    "2 examples": partial(_meanings, quotes=2),
    "keywords for missed values": partial(_meanings, words=5, of_mistakes=True),
    "missed examples": partial(_meanings, quotes=2, of_mistakes=True),
    "your descriptions": _meanings,
}
_ORDERS: dict[str, Callable[[Evidence], tuple[str, ...]]] = {
    "in your order": lambda evidence: evidence.field.values,
    "with missed values first": partial(_by_surplus, sign=1),
    "with missed values last": partial(_by_surplus, sign=-1),
    "in reverse order": lambda evidence: evidence.field.values[::-1],
}


def wordings(
    evidence: Sequence[Evidence], drafts: Mapping[str, Sequence[Meanings]]
) -> Iterator[tuple[str, Wording]]:
    """Every style in the user's order comes before any in another. A draft has meanings for each field."""
    styles = {**drafts, **{name: [style(each) for each in evidence] for name, style in _STYLES.items()}}
    for order_name, order in _ORDERS.items():
        for style_name, meanings in styles.items():
            edits = {e.field.path: Edit(own, order(e)) for e, own in zip(evidence, meanings, strict=True)}
            yield f"{style_name}, {order_name}", edits
