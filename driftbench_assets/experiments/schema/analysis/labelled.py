"""Each labelled prompt's answers beside its label, from which accuracy and the confusions follow."""

from collections import Counter
from collections.abc import Iterator, Mapping

import numpy as np

from driftbench_assets.experiments.schema.analysis.comparison import Answers
from driftbench_assets.experiments.schema.variants.fields import Field, list_answer
from driftbench_assets.llm.types import Json
from driftbench_assets.stats.estimates import Floats

Shares = dict[str | None, float]
"""Of all one prompt's outputs, by answer. None stands for the invalid ones."""


def answer_shares(
    field: Field, prompt: str, answers: Answers, valid: Mapping[str, list[Json]], validity: float
) -> Shares:
    if prompt not in answers.distributions:
        return {None: 1.0}
    if field.repeated:
        counts = Counter(list_answer(answer, field.name) for answer in valid[prompt])
        given = {answer: count / counts.total() for answer, count in counts.items()}
    else:
        given = dict(zip(field.values, answers.distributions[prompt].tolist(), strict=True))
    shares: Shares = {answer: share * validity for answer, share in given.items() if share}
    return shares | {None: 1 - validity} if validity < 1 else shares


def right_shares(shares: Mapping[str, Shares], labels: Mapping[str, str]) -> Floats:
    return np.array([shares[prompt].get(label, 0) for prompt, label in labels.items()], float)


def answer_rows(shares: Mapping[str, Shares], labels: Mapping[str, str]) -> Iterator[Json]:
    for prompt, label in labels.items():
        for answer, share in shares[prompt].items():
            yield {"prompt_id": prompt, "answer": answer, "label": label, "share": share}
