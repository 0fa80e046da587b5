"""Builds the provider that a model names."""

from importlib import import_module

from driftbench_assets.llm.types import Provider
from driftbench_assets.study.services import SERVICES
from driftbench_assets.study.settings import Model

# A local model batches whatever waits for it.
_LOCAL_CONCURRENCY = 256


def make_provider(model: Model) -> Provider:
    """Loads no SDK and needs no key."""
    if model.provider == "local":
        from driftbench_assets.llm.providers.local.provider import LocalProvider

        return LocalProvider(model)
    provider: Provider = import_module(f"{__package__}.{model.provider}").PROVIDER(model)
    return provider


def concurrency(model: Model) -> int:
    default = _LOCAL_CONCURRENCY if model.provider == "local" else SERVICES[model.provider].concurrency
    return model.concurrency or default
