"""Builds the provider that a model names."""

from importlib import import_module

from driftbench_assets.llm.types import Provider
from driftbench_assets.study.settings import Model


def make_provider(model: Model) -> Provider:
    """Loads no SDK and needs no key."""
    provider: Provider = import_module(model.habits.module).PROVIDER(model)
    return provider


def concurrency(model: Model) -> int:
    return model.concurrency or model.habits.concurrency
