"""What the source prompts, and the baseline's mistakes on them, say about each value of a field."""

import json
import math
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from driftbench_assets.experiments.schema.tuning.split import Example
from driftbench_assets.experiments.schema.variants.fields import Field
from driftbench_assets.experiments.schema.variants.words import QUOTE_LENGTH, content_words
from driftbench_assets.masking import mask


def masked(example: Example) -> Example:
    """Masked on one line, as it is quoted, and before it is cut or split into keywords."""
    line = " ".join(example.text.split())
    # The length of a text ranks it, so one with nothing to mask keeps its spacing.
    return example if (text := mask(line)) == line else replace(example, text=text)


def quote(example: Example) -> str:
    return f'"{" ".join(example.text.split())[:QUOTE_LENGTH]}"'


@dataclass(frozen=True)
class Evidence:
    field: Field
    examples: Sequence[Example]
    """Those with a label for this field."""
    given: Mapping[str, Mapping[str, float]]
    """By prompt, the share of each of the baseline's answers."""

    @cached_property
    def confusions(self) -> dict[tuple[str, str], float]:
        """By the right value and the one that the baseline gave in its place, the commonest first."""
        found: dict[tuple[str, str], float] = defaultdict(float)
        for example in self.examples:
            right = self._values_in(example.labels[self.field.name])
            for answer, share in self.given[example.id].items():
                given = self._values_in(answer)
                for pair in ((missed, chosen) for missed in right - given for chosen in given - right):
                    found[pair] += share
        return dict(sorted(found.items(), key=lambda item: (-round(item[1], 6), item[0])))

    def was_missed(self, example: Example) -> bool:
        return self.given[example.id].get(example.labels[self.field.name], 0) < 0.5

    def keywords(self, value: str) -> list[str]:
        """The words that mostly occur with this value, by how often and how exclusively."""
        own = Counter(word for example in self._by_value[value] for word in content_words(example.text))
        share = {word: count / self._word_counts[word] for word, count in own.items()}
        return sorted((word for word in own if share[word] >= 0.5), key=lambda w: (-own[w] * share[w], w))

    def typical(self, value: str) -> list[Example]:
        """Short examples with many of the value's keywords come first."""
        weights = {word: 1 / position for position, word in enumerate(self.keywords(value), 1)}

        def weight(example: Example) -> float:
            total = math.fsum(weights.get(word, 0) for word in content_words(example.text))
            return total / math.sqrt(len(example.text))

        return sorted(self._by_value[value], key=weight, reverse=True)

    def _values_in(self, answer: str) -> set[str]:
        return set(json.loads(answer)) if self.field.repeated else {answer}

    @cached_property
    def _by_value(self) -> dict[str, list[Example]]:
        return {
            value: [each for each in self.examples if value in self._values_in(each.labels[self.field.name])]
            for value in self.field.values
        }

    @cached_property
    def _word_counts(self) -> Counter[str]:
        return Counter(word for example in self.examples for word in content_words(example.text))
