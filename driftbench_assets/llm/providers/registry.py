"""Builds the provider that a model names."""

from importlib import import_module

from driftbench_assets.llm.providers.python.provider import PythonProvider
from driftbench_assets.llm.types import Provider
from driftbench_assets.study.services import SERVICES
from driftbench_assets.study.settings import Model

# A local model batches whatever waits for it.
_CONCURRENCY = {"local": 256, "python": 4} | {name: service.concurrency for name, service in SERVICES.items()}


def make_provider(model: Model) -> Provider:
    """Loads no SDK and needs no key."""
    if model.provider == "local":
        from driftbench_assets.llm.providers.local.provider import LocalProvider

        return LocalProvider(model)
    if model.is_application:
        return PythonProvider(model)
    provider: Provider = import_module(f"{__package__}.{model.provider}").PROVIDER(model)
    return provider


def concurrency(model: Model) -> int:
    return model.concurrency or _CONCURRENCY[model.provider]
