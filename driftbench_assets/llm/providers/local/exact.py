"""Each enum's and bool's distribution under `sampling.constrained`, from the tree of replies it can write."""

import json
from dataclasses import dataclass, replace

import numpy as np

from driftbench_assets.llm.providers.local.choices import Choice, choices
from driftbench_assets.llm.providers.local.grammar import Constraint
from driftbench_assets.llm.providers.local.sampling import Settings, probabilities
from driftbench_assets.llm.providers.local.steps import Answer, Steps, Tokens
from driftbench_assets.llm.types import Json

PRUNED_MASS = 1e-4
"""At each step, the lightest branches that together hold at most this much probability are dropped."""
MAX_ENUMERATED = 96
SAMPLED_PREFIXES = 32
ROWS_PER_STEP = 32


@dataclass(frozen=True)
class Branch:
    tokens: Tokens
    weight: float
    valid_mass: float = 1.0
    """The product, over the current value's tokens, of the probability that the mask let through."""


@dataclass(frozen=True)
class Fork:
    """A branch with the tokens that may follow it."""

    branch: Branch
    tokens: np.ndarray
    weights: np.ndarray
    unmasked: float


def distributions(settings: Settings, constraint: Constraint, schema: Json) -> Steps[Answer]:
    walk = Walk(settings, constraint)
    fields: Json = {}
    branches = [Branch((), 1.0)]
    for choice in choices(schema):
        prefixes = yield from walk.approach(choice, branches)
        outcomes = yield from walk.settle(choice, prefixes)
        if not outcomes:
            return Answer(json.dumps(fields), cut_off=True, output_tokens=0)
        branches = [branch for branch, _ in outcomes]
        weights = [branch.weight for branch in branches]
        mass = np.bincount([index for _, index in outcomes], weights, minlength=len(choice.values))
        # Where the parent is null, or there is one value, the model had no choice to get wrong.
        chosen = [branch for branch in branches if branch.valid_mass < 1] or branches
        fields[".".join(choice.path)] = {
            "values": choice.values,
            "probabilities": (mass / mass.sum()).tolist(),
            "valid_mass": float(
                np.average([b.valid_mass for b in chosen], weights=[b.weight for b in chosen])
            ),
            "exact": walk.enumerated,
        }
    return Answer(json.dumps(fields), cut_off=False, output_tokens=0)


class Walk:
    def __init__(self, settings: Settings, constraint: Constraint) -> None:
        self.enumerated = True
        self._settings = settings
        self._constraint = constraint
        self._random = np.random.default_rng(settings.seed)

    def approach(self, choice: Choice, branches: list[Branch]) -> Steps[list[Branch]]:
        """Writes whatever comes before the field, keeping few enough branches to afford."""
        forks: list[Fork] = []
        while branches or forks:
            branches = self._within_limit([self._forced(branch) for branch in self._thin(branches, forks)])
            arrived = [choice.written(self._constraint.text(b.tokens)) is not None for b in branches]
            if all(arrived):
                break
            forks = yield from self._fork(
                [b for b, there in zip(branches, arrived, strict=True) if not there]
            )
            branches = [b for b, there in zip(branches, arrived, strict=True) if there]
        return [replace(branch, valid_mass=1.0) for branch in branches]

    def settle(self, choice: Choice, branches: list[Branch]) -> Steps[list[tuple[Branch, int]]]:
        """Follows every tokenisation until it has picked a value. Returns each with its value's index."""
        outcomes: list[tuple[Branch, int]] = []

        def still_open(branches: list[Branch]) -> list[Branch]:
            picks = [(branch, choice.settled(self._constraint.text(branch.tokens))) for branch in branches]
            outcomes.extend((branch, index) for branch, index in picks if index is not None)
            return [branch for branch, index in picks if index is None]

        branches = still_open(branches)
        while branches:
            forks = yield from self._fork(branches)
            branches = still_open(
                [_child(f, i, f.weights[i]) for f in forks for i in np.flatnonzero(f.weights)]
            )
            kept = np.flatnonzero(prune(np.array([branch.weight for branch in branches])))
            branches = still_open(self._within_limit([self._forced(branches[index]) for index in kept]))
        return outcomes

    def _fork(self, branches: list[Branch]) -> Steps[list[Fork]]:
        forks = []
        for start in range(0, len(branches), ROWS_PER_STEP):
            rows = branches[start : start + ROWS_PER_STEP]
            all_logits = yield [branch.tokens for branch in rows]
            for branch, logits in zip(rows, all_logits, strict=True):
                allowed = self._constraint.allowed(branch.tokens, len(logits))
                weights = branch.weight * probabilities(logits[allowed], self._settings.temperature)
                forks.append(Fork(branch, allowed, weights, float(probabilities(logits, 1)[allowed].sum())))
        return forks

    def _thin(self, branches: list[Branch], forks: list[Fork]) -> list[Branch]:
        """The branches and the forks' children: all that matter if they are few, or else a sample."""
        weights = prune(np.concatenate([[b.weight for b in branches], *(fork.weights for fork in forks)]))
        if np.count_nonzero(weights) > (MAX_ENUMERATED if self.enumerated else SAMPLED_PREFIXES):
            self.enumerated = False
            weights = resample(weights, SAMPLED_PREFIXES, self._random)
        own, *children = np.split(weights, np.cumsum([len(branches), *(len(f.weights) for f in forks)])[:-1])
        kept = [replace(branches[index], weight=own[index]) for index in np.flatnonzero(own)]
        for fork, shares in zip(forks, children, strict=True):
            kept += [_child(fork, index, shares[index]) for index in np.flatnonzero(shares)]
        return kept

    def _forced(self, branch: Branch) -> Branch:
        return replace(branch, tokens=self._constraint.with_forced(branch.tokens))

    def _within_limit(self, branches: list[Branch]) -> list[Branch]:
        """A sample that reaches `max_tokens` is cut off and gives no answer, and a branch likewise."""
        limit = self._settings.max_tokens
        if sum(branch.weight for branch in branches if len(branch.tokens) >= limit) > PRUNED_MASS:
            self.enumerated = False
        return [branch for branch in branches if len(branch.tokens) < limit]


def _child(fork: Fork, index: np.integer, weight: float) -> Branch:
    return Branch(
        (*fork.branch.tokens, int(fork.tokens[index])), weight, fork.branch.valid_mass * fork.unmasked
    )


def prune(weights: np.ndarray) -> np.ndarray:
    """Sets to zero the smallest weights that sum to at most PRUNED_MASS."""
    ascending = np.sort(weights)
    dropped = np.searchsorted(np.cumsum(ascending), PRUNED_MASS, side="right")
    return np.where(weights >= np.append(ascending, np.inf)[dropped], weights, 0.0)


def resample(weights: np.ndarray, count: int, random: np.random.Generator) -> np.ndarray:
    """New weights, `count` of them above zero, each with its old weight as its expectation.

    Heavy branches are kept as they are and light ones are drawn systematically, so none is picked twice.
    """
    ascending = np.sort(weights)
    # For 0, 1, 2... branches kept whole: the weight that each of the drawn ones would get.
    shares = np.cumsum(ascending)[::-1][:count] / np.arange(count, 0, -1)
    share = shares[np.argmax(ascending[::-1][:count] <= shares)]
    light = np.where(weights <= share, weights, 0.0)
    drawn = np.diff(np.floor(np.cumsum(light) / share + random.random()), prepend=0)
    return np.where(weights <= share, drawn * share, weights)
