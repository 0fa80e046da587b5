"""Prompts with the same words are one unit of evidence, however often they are listed."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Mapping
from functools import lru_cache

import numpy as np
import polars as pl
from numpy.typing import NDArray

# Unicode counts the modifier apostrophe as a letter, and an emoji's variation selectors as marks.
_NO_LETTERS = "\u02bc\ufe0e\ufe0f"
_ARITHMETIC = re.compile(r"(?:(?<!\w)-)?\d+|(?<=\d) ?[-+*/<>=^×÷] ?(?=\d)")


@lru_cache(maxsize=100_000)
def same_words_key(text: str) -> tuple[str, ...]:
    """Equal for texts that differ only in case, spacing, punctuation, symbols or invisible characters.

    Numbers keep their signs, their breaks and the operators between them, so 1.5 is not 15.
    """
    plain = " ".join(unicodedata.normalize("NFKC", text.casefold()).casefold().split())
    letters = "".join(c for c in plain if unicodedata.category(c)[0] in "LMN" and c not in _NO_LETTERS)
    return (letters or plain, *(found.strip() for found in _ARITHMETIC.findall(plain)))


class Units:
    """Groups prompts by their words. A unit has the id of its first prompt."""

    def __init__(self, prompts: pl.DataFrame | None = None) -> None:
        """`prompts` has the rows of `schema_prompts`. Any prompt that it lacks is a unit of its own."""
        rows = [] if prompts is None else prompts.sort("position").select("prompt_id", "text").rows()
        first: dict[tuple[str, ...], str] = {}
        self._unit = {prompt: first.setdefault(same_words_key(text), prompt) for prompt, text in rows}

    def of(self, prompt: str) -> str:
        return self._unit.get(prompt, prompt)

    def ids(self, prompts: Iterable[str]) -> list[str]:
        """The units of these prompts, in the order that they appear."""
        return list(dict.fromkeys(map(self.of, prompts)))

    def count(self, prompts: Iterable[str]) -> int:
        return len(self.ids(prompts))

    def weights(self, prompts: Iterable[str]) -> dict[str, float]:
        """Each prompt's share of its unit, among these prompts."""
        units = {prompt: self.of(prompt) for prompt in prompts}
        sizes = Counter(units.values())
        return {prompt: 1 / sizes[unit] for prompt, unit in units.items()}

    def means(self, prompts: Iterable[str], values: NDArray[np.float64]) -> NDArray[np.float64]:
        """From a row of `values` for each prompt to one for each unit, in the order that they appear."""
        rows: dict[str, list[int]] = {}
        for row, prompt in enumerate(prompts):
            rows.setdefault(self.of(prompt), []).append(row)
        if len(rows) == len(values):
            return values
        return np.array([values[own].mean(axis=0) for own in rows.values()])

    def values(self, by_prompt: Mapping[str, float]) -> NDArray[np.float64]:
        return self.means(by_prompt, np.array(list(by_prompt.values()), float))

    def scores(self, by_prompt: Mapping[str, float]) -> dict[str, float]:
        """The mean score of each unit."""
        means = self.values(by_prompt)
        return dict(zip(self.ids(by_prompt), means.tolist(), strict=True))

    def firsts(self, rows: pl.DataFrame) -> pl.DataFrame:
        """The first row of each unit."""
        units = pl.Series(map(self.of, rows["prompt_id"]), dtype=pl.String)
        return rows.filter(units.is_first_distinct())


NO_COPIES = Units()
